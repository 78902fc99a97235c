"""Which families a table's search tries, the recipes of boosted trees, and what trees may use."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count
from typing import Any

import numpy as np

from rung.core import progress
from rung.core.errors import RungError, listing
from rung.data.schema import Field
from rung.data.table import find_column
from rung.engine import DenseData, TreeInputs
from rung.engine.trees.boosting import why_unavailable
from rung.inputs.table.table_views import spans
from rung.models.dense_recipes import log_uniform
from rung.nets.bins import TREE_RESPONSES, evenly_spaced
from rung.settings import Recipe, Settings
from rung.settings.recipe import TREES, Trees
from rung.targets.labels import Targets

AUTO = "auto"
"""The model that keeps trees in the search, whatever is set for the networks."""

QUICK = Recipe(model=TREES, trees=100, tree_rate=0.2, leaves=16)
"""A forest that stands in for the model before there is one."""

_SHARED = {"model", "loss", "smooth_l1_beta", "engine"}
_MONOTONE = {"increasing": 1, "decreasing": -1}
_SKEWED, _VERY_SKEWED = 0.75, 2.0
_PAIR_FEATURES = 64
_INSTALL = "Install it with pip install lightgbm, and on a Mac its OpenMP with brew install libomp."

_SMALL = {"leaves": 6, "leaf_size": 3, "tree_rate": 0.12, "column_share": 0.7, "row_share": 0.8}
_PAIRS = {"leaves": 64, "tree_rate": 0.07, "column_share": 0.4, "leaf_l2": 5, "random_splits": True}
_RANDOM = {
    "leaves": 96,
    "leaf_size": 2,
    "tree_rate": 0.1,
    "column_share": 0.9,
    "random_splits": True,
}
_DEEP = {"leaves": 128, "leaf_size": 5, "column_share": 0.5, "leaf_l2": 3, "row_share": 0.8}


def _network_settings(settings: Settings) -> list[str]:
    return sorted(settings.fixed().keys() - _SHARED - Trees.model_fields.keys())


def tree_settings(settings: Settings) -> list[str]:
    """The settings of trees that the user has given."""
    return [
        name for name, value in settings.fixed().items() if name in Trees.model_fields and value
    ]


def only_trees(settings: Settings) -> bool:
    """Whether no network is trained. Only trees can keep to a monotone constraint."""
    return settings.model == TREES or bool(settings.increasing or settings.decreasing)


def wants_trees(settings: Settings) -> bool:
    """Whether trees take part. Who sets how networks are built or trained asks for networks."""
    if only_trees(settings) or settings.model == AUTO:
        return True
    return settings.model is None and bool(
        tree_settings(settings) or not _network_settings(settings)
    )


def check_families(settings: Settings) -> None:
    """Refuse a setting of a family that will not be trained."""
    if (named := tree_settings(settings)) and settings.model not in (None, AUTO, TREES):
        raise RungError(
            f"The setting {named[0]} is for boosted trees, which --model {settings.model} leaves "
            "out. Leave out one of the two."
        )
    if only_trees(settings) and (named := _network_settings(settings)):
        cause = "--model trees" if settings.model == TREES else "a monotone constraint"
        raise RungError(f"The setting {named[0]} is for networks, and {cause} trains only trees.")


def can_train_trees(settings: Settings) -> bool:
    """Whether LightGBM loads. If not, that is an error for a user who has asked for trees."""
    if (cause := why_unavailable()) is None:
        return True
    if settings.model == TREES or tree_settings(settings):
        raise RungError(f"Boosted trees need LightGBM, which does not load: {cause}. {_INSTALL}")
    progress.say(f"Training only networks, since LightGBM does not load. {_INSTALL}")
    return False


def tree_inputs(
    fields: Sequence[Field], target: Targets, settings: Settings, groups: np.ndarray | None
) -> TreeInputs:
    """What trees may use of a table's fields.

    Of a monotone column, that is its value and whether it is missing. Any other reading of it, such
    as a code or a weekday, would not follow its order.
    """
    signs = _monotone_signs(fields, target, settings)
    numbers, categories, monotone = list[int](), list[int](), list[int]()
    for field, own_numbers, own_codes in spans(fields):
        sign = signs.get(field.source, 0)
        if field.codes and not sign:
            categories.append(own_codes.start)
        for place, scaler in enumerate(field.scalers, own_numbers.start):
            if not field.rare_codes and (not sign or scaler.part in ("value", "gap")):
                numbers.append(place)
                monotone.append(sign * (scaler.part == "value"))
    sizes = tuple(field.all_codes for field in fields if field.codes)
    zeros = tuple(-each.mean / each.scale for each in target.targets for _ in each.heads)
    continuous = sum(scaler.binned for field in fields for scaler in field.scalers)
    columns = tuple(numbers), tuple(categories), tuple(monotone)
    return TreeInputs(*columns, sizes, zeros, groups, continuous)


def _monotone_signs(fields: Sequence[Field], target: Targets, settings: Settings) -> dict[str, int]:
    kinds: dict[str, str] = {}
    for field in fields:
        kinds.setdefault(field.source, "text" if field.of else field.type.kind)
    signs: dict[str, int] = {}
    for setting, sign in _MONOTONE.items():
        for given in getattr(settings, setting):
            name = find_column(given, list(kinds), "the model's inputs")
            if kinds[name] not in ("number", "date"):
                raise RungError(
                    f"The setting {setting} is for numbers and dates, and {name!r} is read as "
                    f"{kinds[name]}, which has no order."
                )
            if signs.setdefault(name, sign) != sign:
                raise RungError(f"{name!r} cannot be both increasing and decreasing.")
    if signs and (many := [head.name for head in target.heads if head.kind == "multiclass"]):
        raise RungError(
            f"A monotone constraint needs a number or two classes, and {listing(many)} has more. "
            "If its classes have an order, write them as numbers and give --type TARGET=number."
        )
    return signs


def skew_losses(data: DenseData, inputs: TreeInputs, rows: np.ndarray, given: str) -> list[str]:
    """The losses worth a try beside the squared error, for skewed targets of 0 or more.

    A loss that the user has ``given`` is checked against the targets.
    """
    places = [index for index, head in enumerate(data.heads) if head.kind == "regression"]
    amounts = [
        (data.targets[rows, place] - np.float32(inputs.zeros[place]))[data.weights[rows, place] > 0]
        for place in places
    ]
    least = min((float(values.min(initial=1)) for values in amounts), default=-1.0)
    if given != "auto" and (least < 0 or (least == 0 and given == "gamma")):
        wanted = "above 0" if given == "gamma" else "of 0 or more"
        raise RungError(f"tree_loss={given} is for a target of numbers {wanted}. Leave it out.")
    if least < 0 or given != "auto":
        return []
    skew = max(_skewness(values[evenly_spaced(len(values))].astype(float)) for values in amounts)
    if skew > _VERY_SKEWED:
        return ["tweedie", "gamma" if least > 0 else "poisson", "log"]
    return ["tweedie"] if skew > _SKEWED else []


def _skewness(values: np.ndarray) -> float:
    return float(np.mean((values - values.mean()) ** 3) / max(values.std() ** 3, 1e-30))


def candidates(
    fixed: Mapping[str, Any], inputs: TreeInputs, outputs: int, losses: Sequence[str], seed: int
) -> Iterator[list[Recipe]]:
    """The recipes of each wave of the search, without end: a portfolio, and then random draws."""
    pairs = _PAIR_FEATURES // (1 + min(outputs, TREE_RESPONSES))
    paired = [_PAIRS | {"category_pairs": pairs}] if inputs.pairs(pairs) else []
    portfolio: list[list[Mapping[str, Any]]] = [
        [{}, _SMALL, *paired],
        [_DEEP, *({"tree_loss": loss} for loss in losses)],
        [_RANDOM],
    ]
    rng = np.random.default_rng(seed)
    draws: Iterator[list[Mapping[str, Any]]] = (
        [_draw(rng, pairs if paired else 0, losses)] for _ in count()
    )
    own = {key: value for key, value in fixed.items() if key in {*_SHARED, *Trees.model_fields}}
    for wave in chain(portfolio, draws):
        yield [Recipe.model_validate({**values, **own, "model": TREES}) for values in wave]


def _draw(rng: np.random.Generator, pairs: int, losses: Sequence[str]) -> dict[str, Any]:
    return {
        "trees": 1500,
        "tree_rate": log_uniform(rng, 0.025, 0.1),
        "leaves": round(log_uniform(rng, 4, 160)),
        "leaf_size": round(log_uniform(rng, 2, 50)),
        "leaf_l2": log_uniform(rng, 0.2, 10),
        "column_share": float(rng.choice((0.3, 0.5, 0.8))),
        "row_share": float(rng.choice((0.6, 0.8, 1))),
        "random_splits": bool(rng.random() < 0.3),
        "category_pairs": int(rng.choice((0, pairs))),
        "tree_loss": str(rng.choice(("auto", *losses))),
    }


def enlarge(recipe: Recipe) -> dict[str, Any]:
    """The changes that give a forest more capacity: more leaves and more rounds."""
    return {"leaves": min(max(2 * recipe.leaves, 31), 4096), "trees": max(2 * recipe.trees, 1200)}


def regularise(recipe: Recipe) -> dict[str, Any]:
    """The changes that regularise a forest more: fewer leaves, with more examples in each."""
    return {"leaves": max(recipe.leaves // 2, 2), "leaf_size": max(3 * recipe.leaf_size, 20)}
