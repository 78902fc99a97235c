"""The row of the task ``forecast``, and its reader."""

from functools import partial

import numpy as np

from rung.core.errors import RungError
from rung.data.series.backtest import Forecasts
from rung.data.series.reading import read_panel
from rung.data.splits import FREE
from rung.inputs.series.input import SeriesInput
from rung.models.forecast import ForecastModel
from rung.settings import Settings
from rung.targets.forecast import Forecast
from rung.task import Extras, Raw, Sources, Task, settings_checks
from rung.tasks.forecast.figures import baselines, figures
from rung.tasks.forecast.findings import reword

_OF_OTHER_SPLITS = ("split_by", "entities", "train_dev", "reweight", "adapt")
_OF_ENCODERS = ("truncate", "attention_heads", "positions")


def read_series(sources: Sources, settings: Settings) -> Raw[Forecasts]:
    """Read the series, and split them into a rolling-origin backtest."""
    if settings.horizon is None:
        raise RungError("Say how many periods to forecast, as with --horizon 12.")
    if sources.parts()[1:] or settings.split not in ("auto", "time"):
        raise RungError(
            "A forecast is scored by a backtest on the latest periods of its history, so it "
            "takes no --dev, --test or --split. To score a run on later periods, use rung "
            "evaluate."
        )
    if sources.module is not None:
        raise RungError("A forecast cannot take your own module. Choose a --model by name.")
    settings_checks.refuse(settings, _OF_OTHER_SPLITS, "a forecast")
    panel = read_panel(sources.data, settings)
    forecasts = Forecasts.of_history(panel, settings.horizon)
    if not (count := len(forecasts.cells)):
        raise RungError("No series has two values, so there is no history to learn from.")
    split = forecasts.split(settings.horizon, settings.dev_share, settings.test_share)
    return Raw(
        forecasts,
        usable=np.ones(count, bool),
        given=np.full(count, FREE),
        groups=forecasts.groups((split.train, split.dev, split.test)),
        times=panel.periods[forecasts.cells].astype(float),
        notes=panel.notes,
        split=split,
        ids=panel.ids(forecasts.cells),
    )


def _extras(model: ForecastModel) -> Extras:
    return Extras(
        baselines=partial(baselines, model),
        figures=partial(figures, model),
        reword=reword,
        comparability_key={"horizon": model.target.horizon, "season": model.target.season},
        dependent=True,
    )


TASK = Task(
    "forecast",
    "series to forecast",
    read_series,
    SeriesInput,
    Forecast,
    (ForecastModel,),
    {
        "target",
        "quantile",
        "time",
        "drop",
        "soft_clip",
        "input_scale",
        *_OF_ENCODERS,
        *settings_checks.FORECAST,
    },
    at_prediction={"quantile"},
    extras=_extras,
)
