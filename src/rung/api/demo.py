"""A first run, on handwritten digits that ship with scikit-learn."""

from pathlib import Path

from rung.api.runs import Run, destination
from rung.api.verbs import train
from rung.core import files, progress
from rung.core.errors import RungError


def demo(*, out: str | Path | None = None) -> Run:
    """Train and diagnose on a CSV of 1,797 digits (Alpaydin and Kaynak, 1998).

    The file is kept in ``demo-data`` beside the run, for the other commands to be tried on.

    Args:
        out: The run's folder. By default, a new one under ``runs/``.

    Example:
        >>> advice = rung.demo().summary.advice
    """
    from sklearn.datasets import load_digits

    table = load_digits(as_frame=True).frame.astype(int).rename(columns={"target": "digit"})
    place = destination(out)
    path = (place.resolve().parent if place else Path("runs")) / "demo-data" / "digits.csv"
    content = table.to_csv(index=False).encode()
    if path.is_file() and path.read_bytes() not in (b"", content):
        raise RungError(f"{path} is not the demo's own file. Move it, or give another --out.")
    files.write(path, content)
    progress.say(f"As if you had typed: rung train {path} --target digit")
    return train(path, "digit", out=out)
