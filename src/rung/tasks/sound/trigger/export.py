"""A spotter's logits as a graph, with the stream and its peaks outside."""

from torch import nn

from rung.core.graphs import ExportSpec, Graph, Processing, Runner, first_output, with_runners
from rung.data.sound.spectrograms import Mel
from rung.inputs.sound import exports
from rung.tasks.sound.trigger.stream import Stream

_STEPS = (
    "Entry i of `logits` rests on the frame i × `stride` and the `reach` frames before it. So a "
    "stream needs to keep only those, if it drops whole steps of `stride` frames. Add a second of "
    "silence to the end of a recording.",
    "An alarm is an entry whose sigmoid reaches `threshold`, and which is above all the `since` "
    "entries before it and below none of the `ahead` after it. The word ended at about "
    "(i × `stride` + 1) × `hop` ÷ `rate` seconds.",
)


def export_spec(network: nn.Module, mel: Mel, threshold: float) -> ExportSpec:
    """The ONNX export of a keyword spotter, with the steps of streaming and peak picking."""
    stream = Stream(network, mel, "cpu")
    view = {"stride": stream.network.stride, "reach": stream.network.reach}

    def wired(run: Runner) -> nn.Module:
        return with_runners(first_output(run), **view)

    facts = view | {"since": stream.since, "ahead": stream.ahead, "threshold": threshold}
    return ExportSpec(
        (Graph("model", network, (exports.levels(mel),), ("logits",)),),
        wired,
        exports.mel_preprocessing(mel) + Processing(after=_STEPS, facts=facts),
    )
