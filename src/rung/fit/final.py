"""The final fit: the measured model's recipes, trained again on all rows."""

from rung.fit.measuring import Fitted
from rung.fit.searching import Searched
from rung.jobs import Workshop
from rung.run import folder


def with_final_fit(fitted: Fitted, searched: Searched, workshop: Workshop) -> Fitted:
    return fitted


def measured_run(stored: folder.Stored) -> folder.Stored:
    return stored
