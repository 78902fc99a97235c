"""``rung vectors`` and its commands."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Argument, Option

import rung
from rung.cli.app import Json, app, show
from rung.cli.flags import Overwrite
from rung.core.progress import say

commands = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(commands, name="vectors", help="Query, score and debias word vectors.")

Source = Annotated[Path, Argument(metavar="RUN|FILE", help="A run, or a word2vec or GloVe file.")]
Count = Annotated[int, Option(metavar="N", help="How many words to list.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The encoding of the vectors' file.")]


def _list(words: str) -> Any:
    return Option(metavar="FILE", help=words)


@commands.command()
def similar(
    source: Source,
    words: Annotated[list[str], Argument(metavar="WORD...", help="Several are averaged.")],
    count: Count = 10,
    encoding: Encoding = None,
    json: Json = False,
) -> None:
    """List the words nearest to a word."""
    from rung.reporting.vectors import neighbours_text

    neighbours = rung.vectors(source, encoding=encoding).similar(*words, count=count)
    show({"neighbors": neighbours}, neighbours_text(neighbours), json)


@commands.command()
def analogy(
    source: Source,
    a: str,
    b: str,
    c: str,
    count: Count = 10,
    encoding: Encoding = None,
    json: Json = False,
) -> None:
    """A is to B as C is to what? For example: man king woman."""
    from rung.reporting.vectors import neighbours_text

    neighbours = rung.vectors(source, encoding=encoding).analogy(a, b, c, count)
    show({"neighbors": neighbours}, neighbours_text(neighbours), json)


@commands.command()
def evaluate(
    source: Source,
    tests: Annotated[list[Path], Argument(metavar="FILE...", help="Analogies, or scored pairs.")],
    encoding: Encoding = None,
    json: Json = False,
) -> None:
    """Score on analogies and on people's judgements of similarity."""
    from rung.reporting.vectors import scores_text

    scores = rung.vectors(source, encoding=encoding).evaluate(*tests)
    show({"scores": scores}, scores_text(scores), json)


@commands.command()
def debias(
    source: Source,
    pairs: Annotated[Path, _list("Pairs that define the axis, such as she and he.")],
    neutral: Annotated[Path | None, _list("The words to neutralise; by default, all.")] = None,
    keep: Annotated[Path | None, _list("Words that rightly lie on the axis.")] = None,
    equalize: Annotated[Path | None, _list("Pairs to equalise; by default, --pairs.")] = None,
    measure: Annotated[Path | None, _list("Words to measure direct bias on.")] = None,
    test: Annotated[list[Path] | None, _list("As for evaluate, before and after.")] = None,
    method: Annotated[str, Option(metavar="NAME", help="components or mean.")] = "components",
    out: Annotated[Path | None, _list("Where the new vectors are written.")] = None,
    overwrite: Overwrite = False,
    encoding: Encoding = None,
    json: Json = False,
) -> None:
    """Remove an axis such as gender, and measure what is left of it."""
    from rung.reporting.vectors import debiasing_text

    lists = {"neutral": neutral, "keep": keep, "equalize": equalize, "measure": measure}
    read = (source, source / "vectors.txt", pairs, *lists.values(), *(test or ()))
    if out is not None and out.resolve() in {path.resolve() for path in read if path}:
        raise rung.RungError(f"{out} is one of the inputs. Give another --out.")
    debiased = rung.vectors(source, encoding=encoding).debias(
        pairs, test=test or (), method=cast(Any, method), **lists
    )
    if out is not None:
        debiased.vectors.save(out, overwrite=overwrite)
        say(f"Wrote {len(debiased.vectors):,} vectors to {out}.")
    show(debiased.summary, debiasing_text(debiased.summary), json)
