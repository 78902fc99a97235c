"""Store a tiny run of each contract fixture that has none in the current format.

    python -m tests.stored.making

An archive holds the run, some inputs as the server takes them, and what the run answered. It is
never made again: a later release must open it as it is, or migrate it.
"""

import json
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import rung
from rung.run.folder import FORMAT
from tests.contract_fixtures import FIXTURES
from tests.serving.calling import served
from tests.serving.contract import WITHOUT_LABELS, inputs_of, label_for

HERE = Path(__file__).parent
ROWS = [21, 11]
EXPORTED = ("table", "text")
UNSHOWN = {"examples": False}
CHANGES = {
    # Mixed precision would make the answers depend on the processor that reads the run.
    "image": {"precision": "float32"},
    **dict.fromkeys(("detect", "segment", "keypoints", "faces"), {"channels": [4, 4, 8]} | UNSHOWN),
    **dict.fromkeys(("transcribe", "trigger", "generative"), UNSHOWN),
}


def store(make, archive):
    (data := Path("data")).mkdir()
    fixture, kept = make(data), Path("kept")
    model = {} if fixture.module is None else {"model": fixture.module}
    settings = fixture.settings | model | CHANGES.get(fixture.task, {})
    run = rung.train(fixture.data, out=kept / "run", device="cpu", **settings)
    (run.path / "report.html").unlink()  # It is drawn from the rest.
    with served(run, log=kept / "log.db", device="cpu") as client:
        inputs = inputs_of(client, fixture.some(ROWS))
        predictions = client.predict(inputs)["predictions"]
        if fixture.task not in (*WITHOUT_LABELS, "forecast"):
            labels = [label_for(fixture.task, place, predictions) for place in range(len(ROWS))]
            client.label(predictions, labels).raise_for_status()
        standing = client.get("/ladder").json()
    if make.__name__ in EXPORTED:
        run.export()
    expected = {
        "inputs": inputs,
        "answers": [{key: one[key] for key in one if key != "id"} for one in predictions],
        "production": standing,
    }
    (kept / "expected.json").write_text(json.dumps(expected), encoding="utf-8")
    shutil.make_archive(str(archive.with_name(make.__name__)), "xztar", kept)


if __name__ == "__main__":
    for make in FIXTURES:
        if not (archive := HERE / f"format-{FORMAT}" / f"{make.__name__}.tar.xz").exists():
            with TemporaryDirectory() as scratch, chdir(scratch):
                store(make, archive)
