"""One function for each command. The api, and torch with it, is imported only when one runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

import rung
from rung.cli.app import (
    Config,
    Crop,
    Data,
    Json,
    NewRun,
    NoExamples,
    RunFolder,
    Strict,
    app,
    judge,
    show,
    show_results,
)
from rung.cli.flags import with_settings
from rung.progress import say
from rung.reporting import text
from rung.settings.reference import FLAGS

if TYPE_CHECKING:
    from rung.api.results import Results

READING = ("encoding", "device")
TRAINING = ("refit", "require", "human_error", "budget", "device")
OF_PREDICTIONS = ("target", "drop", "type", "encoding", "group", "weight", "positive", "metric")
DIAGNOSING = (*OF_PREDICTIONS, "require", "human_error", "dev", "test", "device")


def _cropping(settings: dict[str, Any], run: str | None) -> dict[str, Any]:
    return settings if run is None else settings | {"detector": run and str(Path(run).resolve())}


@app.command()
@with_settings(tuple(FLAGS))
def train(
    data: Annotated[
        str | None, Argument(metavar="DATA", help="A table, images, text or sound.")
    ] = None,
    *,
    settings: dict[str, Any],
    config: Config = None,
    out: NewRun = None,
    crop: Crop = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was stopped.")] = False,
    no_examples: NoExamples = False,
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Read, check, split, train and diagnose; write a run folder."""
    settings |= {"examples": False} if no_examples else {}
    run = rung.train(data, out=out, resume=resume, config=config, **_cropping(settings, crop))
    show_results(run, json, strict)


@app.command()
@with_settings(READING)
def predict(
    run: RunFolder,
    data: Data,
    *,
    settings: dict[str, Any],
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help=".csv, .tsv, .jsonl, .parquet or .txt; for vision also COCO's .json, or a folder "
            "for masks. By default, CSV is printed.",
        ),
    ] = None,
    keep: Annotated[list[str] | None, Option(metavar="COL", help="Copy a column through.")] = None,
    coverage: Annotated[
        float | None,
        Option(metavar="X", help="Add sets or intervals that hold the truth this often, as 0.9."),
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Add the columns that moved each prediction most.")
    ] = False,
    pictures: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Draw each image's boxes, masks, points or reconstruction."),
    ] = None,
    crop: Crop = None,
) -> None:
    """Give one result for each input, in order."""
    from rung.data.writing import csv_text

    parts = rung.load(run).predict_parts(
        data,
        out=out,
        keep=keep or (),
        coverage=coverage,
        explain=explain,
        pictures=pictures,
        **_cropping(settings, crop),
    )
    rows = 0
    for table in parts:
        if out is None:
            print(csv_text(table, header=not rows), end="")
        rows += len(table)
    if out is not None:
        say(f"Wrote {rows:,} predictions to {out}.")
    if pictures is not None:
        say(f"Drew the pictures in {pictures}.")


@app.command()
@with_settings(READING)
def evaluate(
    run: RunFolder,
    data: Data,
    *,
    settings: dict[str, Any],
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Score a run on new labelled data, with slices and drift."""
    opened = rung.load(run)
    evaluation = opened.evaluate(data, **settings)
    show(evaluation, text.evaluation_text(evaluation, opened.summary.shares), json)
    judge(evaluation.findings, strict)


@app.command()
def generate(
    run: RunFolder,
    prompt: Annotated[str, Option(metavar="TEXT", help="How each text begins.")] = "",
    count: Annotated[int | None, Option(metavar="N", help="How many samples.")] = None,
    length: Annotated[int | None, Option(metavar="N", help="The most tokens in each.")] = None,
    temperature: Annotated[
        float, Option(metavar="X", help="Below 1 is tamer, and 0 takes the likeliest token.")
    ] = 1.0,
    top_k: Annotated[int | None, Option(metavar="N", help="Draw from the N likeliest.")] = None,
    top_p: Annotated[
        float, Option(metavar="X", help="Draw from the likeliest that make up this share.")
    ] = 1.0,
    steps: Annotated[
        int | None, Option(metavar="N", help="Gibbs steps for each sample of an rbm or a dbn.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same samples.")] = 0,
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="By default, texts and rows are printed. Images go on one .png, samples.png by "
            "default, or into a folder.",
        ),
    ] = None,
    device: Annotated[str | None, Option(metavar="NAME", help="cpu, cuda or mps.")] = None,
    json: Json = False,
) -> None:
    """Draw new text, rows or images from a language model or a generative one."""
    import numpy as np

    from rung.data.writing import csv_text
    from rung.fit.delivering import as_text, write_samples

    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "steps": steps}
    samples = rung.generate(
        run, prompt, out=out, count=count, length=length, seed=seed, device=device, **sampling
    )
    if out is None and isinstance(samples, np.ndarray):
        write_samples(samples, out := Path("samples.png"))
    if out is not None:
        say(f"Wrote {len(samples):,} samples to {out}.")
    if isinstance(samples, np.ndarray):
        record, plain = {"images": len(samples), "out": str(out)}, ""
    elif isinstance(samples, list):
        record, plain = {"texts": samples}, as_text(samples)
    else:
        rows = samples.astype(object).where(samples.notna(), None).to_dict("records")
        record, plain = {"rows": rows}, csv_text(samples)
    if json:
        show(record, "", json)
    elif out is None:  # With nothing around them, the samples can go straight to a file.
        print(plain, end="")


@app.command()
@with_settings([name for name in FLAGS if name not in TRAINING])
def check(
    data: Data,
    *,
    settings: dict[str, Any],
    config: Config = None,
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Look for leaks, copies, ids, imbalance and shift, with no training."""
    found = rung.check(data, config=config, **settings)
    show(found, text.check_text(found), json)
    judge(found.findings, strict)


@app.command()
@with_settings(DIAGNOSING)
def diagnose(
    subject: Annotated[
        Path, Argument(metavar="RUN|FILE", help="A run, or a table of any model's predictions.")
    ],
    *,
    settings: dict[str, Any],
    data: Annotated[
        str | None, Option("--data", metavar="DATA", help="A run's training data, if it has moved.")
    ] = None,
    tags: Annotated[
        str | None,
        Option(metavar="FILE|COL", help="A run's errors.csv with tags, or the table's tag column."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FOLDER", help="Where the report on a table is written.")
    ] = None,
    no_examples: NoExamples = False,
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Probe a run thoroughly, or diagnose any model from its predictions."""
    settings |= {"examples": False} if no_examples else {}
    found = rung.diagnose(subject, data=data, tags=tags, out=out, **settings)
    show_results(cast("Results", found), json, strict)


@app.command()
def report(
    run: RunFolder,
    out: Annotated[Path | None, Option(metavar="FILE", help="By default, in the run.")] = None,
    no_examples: NoExamples = False,
) -> None:
    """Write a run's HTML page again."""
    print(rung.report(run, out=out, examples=not no_examples))


@app.command()
def demo(out: NewRun = None, json: Json = False) -> None:
    """Run the whole loop on data that ships with scikit-learn."""
    show_results(rung.demo(out=out), json)
