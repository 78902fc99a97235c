"""``rung.listen``: streaming detection of a trigger word (keyword spotting)."""

from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from rung.api.runs import Run
from rung.api.verbs import as_run
from rung.core.errors import RungError
from rung.data.sound.decoding import Resampler
from rung.data.sound.medium import to_mono
from rung.run import folder
from rung.tasks.sound.trigger.model import TriggerModel
from rung.tasks.sound.trigger.stream import Stream
from rung.workflows.predict.inference import Predictor


@dataclass(frozen=True)
class Alarm:
    """One detection of the trigger word. ``time`` is in seconds from the start of the stream."""

    time: float
    score: float


class Listener:
    """A streaming detector of a trigger word, which takes sound in chunks."""

    def __init__(self, stream: Stream, rate: int, threshold: float) -> None:
        self._stream, self._resampler = stream, Resampler(rate, stream.mel.rate)
        self.threshold, self._ended = threshold, False

    def hear(self, samples: Any) -> list[Alarm]:
        """Take the next samples, as ``[samples]`` or ``[samples, channels]``, of any length."""
        return self._alarms(to_mono(samples, "A chunk"), last=False)

    def end(self) -> list[Alarm]:
        """The alarms that were still waiting for what comes next."""
        return self._alarms(np.zeros(0, np.float32), last=True)

    def _alarms(self, samples: np.ndarray, last: bool) -> list[Alarm]:
        if self._ended:
            raise RungError("This stream has ended. Call rung.listen again for another.")
        self._ended = last
        peaks = self._stream.hear(self._resampler(samples, last), last)
        return [Alarm(time, score) for time, score in peaks if score >= self.threshold]


def listen(run: Run | str | Path, rate: int, *, device: str = "cpu") -> Listener:
    """Detect a run's trigger word in a stream of sound, as it arrives.

    Args:
        run: A run of the task ``trigger``, or its folder.
        rate: The stream's sample rate, in samples a second.
        device: ``cpu``, ``cuda`` or ``mps``.

    Example, with a run of ``trigger``:
        >>> import numpy as np
        >>> listener = rung.listen("runs/wake", rate=16_000)
        >>> alarms = listener.hear(np.zeros(16_000, np.float32)) + listener.end()
    """
    if not isinstance(rate, Integral) or rate < 1000:
        raise RungError(f"The rate is the samples in a second, such as 16000, so not {rate!r}.")
    predictor = Predictor.of(folder.read(as_run(run).path), None, {"device": device})
    if not isinstance(model := predictor.task.model, TriggerModel):
        path, name = predictor.stored.path, predictor.task.name
        raise RungError(f"{path} is a run of {name}, and not of trigger.")
    network = predictor.model[0].network.eval().to(predictor.device)
    threshold = model.target.decided(predictor.stored.manifest.decision).threshold
    return Listener(Stream(network, model.input.mel, predictor.device), rate, threshold)
