"""The public series, their held-out ends, and MASE as the competitions define it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.sources import data_folder


@dataclass(frozen=True)
class PublicSeries:
    """``season`` is that of MASE. The last ``origins`` horizons of each series are held out, and
    each is forecast from all that came before it, with no further training."""

    name: str
    file: str
    target: str
    time: str
    horizon: int
    season: int
    series: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    origins: int = 1
    one_calendar: bool = False

    def read(self) -> pd.DataFrame:
        """The table, with each row's series ``unique_id``, its period ``ds``, and its ``step``
        after the end of training, which is 0 or less for a training row."""
        frame = pd.read_csv(data_folder() / "series" / self.file)
        frame = frame[[*self.series, self.time, self.target, *self.known]]
        ids = frame.groupby(list(self.series)).ngroup() if self.series else 0
        frame = frame.assign(unique_id=ids, ds=pd.factorize(frame[self.time], sort=True)[0])
        periods = frame["ds"]
        last = (
            periods.max()
            if self.one_calendar
            else periods.groupby(frame.unique_id).transform("max")
        )
        return frame.assign(step=periods - last + self.origins * self.horizon)

    def backtests(self, frame: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """The history and the held-out rows of each origin."""
        for origin in range(0, self.origins * self.horizon, self.horizon):
            yield (
                frame[frame.step <= origin],
                frame[frame.step.between(origin + 1, origin + self.horizon)],
            )

    def mase(self, frame: pd.DataFrame, forecasts: pd.Series) -> float:
        """The mean over series. ``forecasts`` has the index of the held-out rows of ``frame``."""
        train, held_out = frame[frame.step <= 0], frame[frame.step > 0]
        changes = train.groupby("unique_id")[self.target].diff(self.season).abs()
        errors = (held_out[self.target] - forecasts).abs()
        assert errors.notna().all()
        by_series = (
            errors.groupby(held_out.unique_id).mean() / changes.groupby(train.unique_id).mean()
        )
        return float(np.mean(by_series.dropna()))


SETS = {
    data.name: data
    for data in (
        PublicSeries("m4-hourly", "m4-hourly.csv.gz", "value", "hour", 48, 24, ("series",)),
        PublicSeries("tourism", "tourism-monthly.csv.gz", "value", "month", 24, 12, ("series",)),
        PublicSeries(
            "orange-juice",
            "orange-juice.csv.gz",
            "units",
            "week",
            horizon=8,
            season=1,
            series=("store", "brand"),
            known=("price", "deal", "feature"),
            one_calendar=True,
        ),
        PublicSeries(
            "electricity",
            "victoria-electricity.csv.gz",
            "Demand",
            "Time",
            horizon=48,
            season=48,
            known=("Temperature", "Holiday"),
            origins=84,
        ),
    )
}
