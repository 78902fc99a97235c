"""The speed of encoding texts, against sentence-transformers on the same model and cores.

    python -m benchmarks.encoding [speed] [alternatives]

Times are the better of two passes, from strings to vectors, with no cache. The peer gets the best
of three batch sizes. ``alternatives`` tries other runtimes and number formats on rung's batches,
and shows how far a text's vector then moves when it is encoded alone.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
import torch

from benchmarks.sources import data_folder
from rung.core.graphs import Graph
from rung.exporting.sessions import Session
from rung.exporting.tracing import trace_to_onnx
from rung.inputs.text import encoders
from rung.inputs.text.labelled_texts import Layout
from rung.inputs.text.reading import Place
from rung.inputs.text.whole import TextInput
from rung.settings import Settings
from rung.task import Examples

FLOOR = 1.3


def _samples() -> dict[str, np.ndarray]:
    text = data_folder() / "text"
    questions = pd.read_csv(text / "banking77/test.csv.gz")["text"][::3]
    abstracts = pd.read_json(text / "scitldr/dev.jsonl.gz", lines=True)["abstract"][:64]
    return {"questions": questions.to_numpy(object), "abstracts": abstracts.to_numpy(object)}


def _input(name: str) -> TextInput:
    settings = Settings(model=name, device="cpu")
    (loaded,), _ = encoders.load_encoders(settings, None, "form", lambda download: [], "")
    return TextInput.through(loaded, Layout(Place(), (), ()), settings, None)


def _vectors(input: TextInput, texts: np.ndarray) -> np.ndarray:
    rows = np.arange(len(texts))
    return input.features(Examples(input.encode(texts)[0], rows), rows, "cpu")


def _timed(encode: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    seconds = []
    for _ in range(2):
        began, vectors = perf_counter(), encode()
        seconds.append(perf_counter() - began)
    return min(seconds), vectors


def speed() -> None:
    from sentence_transformers import SentenceTransformer

    input, peer = _input(encoders.MINILM), SentenceTransformer(encoders.MINILM, device="cpu")
    for name, texts in _samples().items():
        seconds, vectors = _timed(partial(_vectors, input, texts))
        runs = [_timed(partial(peer.encode, list(texts), batch_size=n)) for n in (8, 32, 128)]
        ratio = (best := min(run[0] for run in runs)) / seconds
        print(
            f"{name}: {len(texts) / seconds:,.0f} texts a second against {len(texts) / best:,.0f}, "
            f"or {ratio:.2f} times. Floor {FLOOR}: {'met' if ratio >= FLOOR else 'MISSED'}. "
            f"The vectors differ by {np.abs(vectors - runs[0][1]).max():.0e}."
        )


def alternatives() -> None:
    from onnxruntime.quantization import quantize_dynamic

    input, texts = _input(encoders.MINILM), _samples()["questions"]
    data, backbone = input.encode(texts)[0], input.backbone.eval()
    graph = Graph("encoder", backbone, tuple(input.export()[0]), ("vectors",))
    with tempfile.TemporaryDirectory() as folder:
        (whole := Path(folder, "whole.onnx")).write_bytes(trace_to_onnx(graph)[0])
        quantize_dynamic(whole, small := Path(folder, "int8.onnx"), per_channel=True)
        exact, int8 = (Session(graph, path.read_bytes()) for path in (whole, small))
    runners = {
        "PyTorch, float32": backbone,
        "PyTorch, bfloat16": torch.autocast("cpu")(backbone.forward),
        "ONNX Runtime, float32": lambda ids: exact(ids)[0],
        "ONNX Runtime, int8": lambda ids: int8(ids)[0],
    }

    @torch.no_grad()
    def encode(run: Callable[..., torch.Tensor], rows: np.ndarray) -> np.ndarray:
        vectors = np.empty((len(rows), backbone.width), np.float32)
        for places, tokens in input.inference_batches(data, rows, "cpu"):
            vectors[places] = run(*tokens).float().numpy()
        return vectors

    for name, run in runners.items():
        seconds, vectors = _timed(partial(encode, run, np.arange(len(texts))))
        alone = np.vstack([encode(run, np.array([row])) for row in range(40)])
        moved = np.abs(alone - vectors[:40]).max() / vectors.std(axis=0).mean()
        print(
            f"{name}: {len(texts) / seconds:,.0f} texts a second; moves by {moved:.0e} deviations"
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("speed", "alternatives"):
        {"speed": speed, "alternatives": alternatives}[part]()
