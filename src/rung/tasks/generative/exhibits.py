"""What the report shows of a generative model: samples, filters and the map of its features."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rung.core.exhibits import Album, Exhibit, Listing, Scatter
from rung.core.records import Finding
from rung.data.images.saving import as_jpeg, contact_sheet
from rung.inputs.table.table_views import format_value
from rung.nets.bins import evenly_spaced
from rung.nets.generative.model import Generative
from rung.nets.generative.vae import Vae
from rung.targets.likelihoods import LOSS, features_of
from rung.tasks.generative.labels import colour_groups
from rung.tasks.generative.pixels import Pixels
from rung.tasks.generative.rows import Rows

SAMPLES = 64
_SHEET_SIDE, _ROWS, _COLUMNS, _FILTERS, _STRONGEST, _POINTS = 512, 8, 10, 8, 4, 800
_MIN_VARIANCE = {"latent": 0.01, "hidden": 1e-4}


def _strongest(network: Generative, count: int) -> tuple[Tensor, Tensor]:
    filters = network.filters()
    places = filters.norm(dim=1).argsort(descending=True, stable=True)[:count]
    return places, filters[places]


def image_figures(
    pixels: Pixels, network: Generative, samples: np.ndarray, dev: Tensor
) -> list[Exhibit]:
    """Figures of a model of images: samples, reconstructions and filters."""

    def picture(images: np.ndarray) -> str:
        return as_jpeg(contact_sheet(images, _SHEET_SIDE))

    dev = dev[: SAMPLES // 2]
    pairs = torch.stack([dev, network.evaluate(dev).logits.sigmoid()], 1).flatten(0, 1)
    filters = _strongest(network, SAMPLES)[1]
    filters = 0.5 + filters / (2 * filters.abs().quantile(0.995, 1, keepdim=True) + 1e-9)
    pictures = (
        ("Samples", picture(samples)),
        ("Dev images, each before its reconstruction", picture(pixels.images(pairs.numpy()))),
        ("Filters, from the strongest", picture(pixels.images(filters.numpy()))),
    )
    unit = "coordinate of the code" if isinstance(network, Vae) else "first hidden unit"
    hint = f"A filter is light where its {unit} turns pixels on. More samples with rung generate."
    return [Album("What the model has learned", pictures, hint)]


def row_figures(rows: Rows, network: Generative, samples: pd.DataFrame) -> list[Exhibit]:
    """Tables of a model of rows: samples, and the values that each filter moves."""
    shown = samples.iloc[:_ROWS, :_COLUMNS].astype(object)
    cells = tuple(tuple(map(format_value, row)) for row in shown.itertuples(index=False))
    hint = f"The first {_COLUMNS} columns. " if samples.shape[1] > _COLUMNS else ""
    hint += "More with rung generate."
    drawn = Listing("Samples", tuple(shown), cells, shown.shape[1], hint, private=True)
    head, hint = ("Feature", "For", "Against"), "The values that each feature moves the most."
    return [drawn, Listing("Filters", head, tuple(_filters(rows, network)), 3, hint, private=True)]


def _filters(rows: Rows, network: Generative) -> Iterator[tuple[str, str, str]]:
    """A weight counts by how far it is from its column's usual one, and by its slot's share."""
    names = [
        f"{column.type.name}: {name}" for column in rows.slots for name in (*column.names(), "new")
    ]
    units = rows.units()
    usual = next(b for name, b in network.named_buffers() if name.endswith("centre"))
    for place, weights in zip(*_strongest(network, _FILTERS), strict=True):
        means = torch.zeros(units.sites).index_add(0, units.groups, usual * weights)
        order = ((weights - means[units.groups]) * usual.sqrt()).argsort(stable=True).tolist()
        most = min(_STRONGEST, units.sites)
        sides = ("; ".join(names[i] for i in side[:most]) for side in (order[::-1], order))
        yield str(int(place)), next(sides), next(sides)


def latent_map(labels: np.ndarray, predictions: np.ndarray) -> list[Exhibit]:
    """A scatter plot of the features on their two principal components."""
    sample = evenly_spaced(len(labels), _POINTS)
    features = features_of(predictions[sample]).astype(float)
    left, sizes, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    plane = np.pad((left * sizes)[:, :2], ((0, 0), (0, 1))).round(3)
    groups = colour_groups(labels[sample])
    points = zip(plane[:, 0].tolist(), plane[:, 1].tolist(), groups.codes.tolist(), strict=True)
    share = (sizes[:2] ** 2).sum() / max((sizes**2).sum(), 1e-30)
    hint = (
        f"The two principal axes of the dev examples' features, with {share:.0%} of the variance."
    )
    names = tuple(groups.categories) if any(labels) else ()
    hint += " The model never saw the labels as such." if names else ""
    return [Scatter("The latent map", tuple(points), names, hint)]


def anomalies(predictions: np.ndarray) -> list[Exhibit]:
    """A table of the anomaly scores that flag given shares of dev."""
    shares = [share for share in (0.5, 0.9, 0.99, 0.999) if (1 - share) * len(predictions) >= 1]
    scores = np.quantile(predictions[:, LOSS], shares)
    rows = tuple((f"{1 - s:.1%}", f"{score:,.1f}") for s, score in zip(shares, scores, strict=True))
    hint = "As a threshold on the column anomaly, a score flags that share of examples like dev's."
    head = "Share of dev", "Scores above"
    return [Listing("Anomaly scores", head, rows, 1, hint)] if rows else []


def collapse_findings(network: Generative, predictions: np.ndarray) -> tuple[Finding, ...]:
    """A warning if most features are constant on dev (Burda et al., 2016, "active units")."""
    kind, features = "latent" if isinstance(network, Vae) else "hidden", features_of(predictions)
    active = int((features.var(axis=0) > _MIN_VARIANCE[kind]).sum())
    # An autoencoder leaves unused whatever coordinates it can spare.
    if len(features) < 10 or active > (0 if kind == "latent" else features.shape[1] // 4):
        return ()
    message = (
        f"Only {active} of the {features.shape[1]} {kind} units differ between dev examples, so "
        "the features and samples say little. Columns that are independent do that too."
    )
    advice = "Train for longer, or with --set kl_weight=0.5."
    advice = advice if kind == "latent" else "Train for longer, or at another learning_rate."
    return (Finding("dead-units", "warning", kind, message, advice),)
