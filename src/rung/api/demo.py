"""The whole loop, on handwritten digits that ship with scikit-learn."""

from pathlib import Path
from tempfile import TemporaryDirectory

from rung import progress
from rung.api.runs import Run
from rung.api.verbs import train


def demo(*, out: str | Path | None = None) -> Run:
    """Train on a CSV of 1,797 digits (Alpaydin and Kaynak, 1998), and predict a few of them."""
    from sklearn.datasets import load_digits

    table = load_digits(as_frame=True).frame.astype(int).rename(columns={"target": "digit"})
    with TemporaryDirectory() as scratch:
        path = Path(scratch) / "digits.csv"
        table.to_csv(path, index=False)
        progress.say("As if you had typed: rung train digits.csv --target digit")
        return train(path, "digit", out=out)
