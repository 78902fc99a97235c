"""The diagnosis of a user's own module, as plain text."""

from rung.diagnosis.training import Diagnosis, LayerHealth
from rung.reporting.lines import align_columns, blocks, wrap
from rung.reporting.text import finding_lines, ladder_lines

_NO_LADDER = "  There is no ladder, since the loss shows neither classes nor a distance."


def module_text(found: Diagnosis) -> str:
    healthy = all(one.severity != "problem" for one in found.findings)
    metric = found.metric or ""
    return blocks(
        ["  No problem found."] * healthy + finding_lines(found.findings),
        ladder_lines(metric, metric == "accuracy", found.ladder, ()) or [_NO_LADDER],
        _losses(found),
        _layers(found.layers),
    )


def _losses(found: Diagnosis) -> list[str]:
    named = {
        "as given": found.loss,
        "by chance": found.chance_loss,
        "after training on one batch": found.one_batch_loss,
    }
    known = [f"{value:.3g} {name}" for name, value in named.items() if value is not None]
    return [wrap("Loss", ", ".join(known))] if known else []


def _layers(layers: tuple[LayerHealth, ...]) -> list[str]:
    rows = [["Layer", "mean", "spread", "gradient", "update", "dead", "saturated"]]
    for layer in layers:
        sizes = (layer.mean, layer.spread, layer.gradient, layer.update_ratio)
        cells = ["" if size is None else f"{size:.2g}" for size in sizes]
        cells += ["" if one is None else f"{one:.0%}" for one in (layer.dead, layer.saturated)]
        rows.append([layer.name, *cells])
    return align_columns(rows, "<>>>>>>") if layers else []
