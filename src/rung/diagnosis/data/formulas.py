"""Short formulas of several columns that give the target: a total beside its parts, or a price
beside the amount and the unit price.

Every sum, difference, product and ratio of two columns is tried, up to any function of the result.
Longer sums and products come from least squares, on the values and on their logarithms, pruned by
backward elimination.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real

import numpy as np

from rung.diagnosis.data.dependence import Target, sorted_rows, unexplained
from rung.diagnosis.data.grid import Grid, ranks

_OPERATIONS = {"+": np.add, "−": np.subtract, "×": np.multiply, "/": np.divide}
_PAIR_CELLS = 300_000
_PAIR_COLUMNS = 24
_LINEAR_COLUMNS = 120
_ROWS = 2_000
_MAX_TERMS = 8


@dataclass(frozen=True)
class Formula:
    """A formula of several columns, and how closely it gives the target.

    ``equal`` is the share of the rows in which the formula is the target, to rounding.
    """

    columns: tuple[int, ...]
    text: str
    unexplained: float
    equal: float = 0.0


def best_formula(grid: Grid, target: Target, effort: float) -> Formula | None:
    """The best formula of the grid's columns, which run from the most telling."""
    numbers = np.flatnonzero(~grid.categorical & (np.isnan(grid.values).mean(axis=0) < 0.5))
    with np.errstate(all="ignore"):
        formulas = [*_linear(grid, numbers, target), *_pairs(grid, numbers, target, effort)]
    return min(
        formulas,
        key=lambda f: (f.equal < 0.9, round(f.unexplained, 3), len(f.columns)),
        default=None,
    )


def _score(
    columns: np.ndarray, text: str, result: np.ndarray, grid: Grid, target: Target
) -> Iterator[Formula]:
    """The formula's record, from the rows that have all its columns."""
    rows = ~np.isnan(grid.values[:, columns]).any(axis=1)
    result, target = result[rows], target.rows(rows)
    if rows.mean() < 0.5 or not target.can_be_judged():
        return
    left = float(unexplained(sorted_rows(result[:, None]), target)[0])
    wanted = _as_numbers(target)
    seen, counts = np.unique(wanted, return_counts=True)
    close = np.abs(result - wanted) <= 1e-5 * (np.abs(wanted) + np.abs(wanted).mean())
    # A formula that is always 0 must not pass for a target that is mostly 0.
    equal = min(close.mean(), close[wanted != seen[counts.argmax()]].mean())
    yield Formula(tuple(map(int, columns)), text, left, float(equal))


def _as_numbers(target: Target) -> np.ndarray:
    classes = target.head.classes
    if classes and all(isinstance(label, Real) for label in classes):
        return np.array(classes, np.float64)[target.values.astype(int)]
    return target.values


def _pairs(grid: Grid, numbers: np.ndarray, target: Target, effort: float) -> Iterator[Formula]:
    """Screen all pairs on a few rows, and judge the best on all."""
    chosen = _best_columns(grid, numbers, target, max(int(_PAIR_COLUMNS * effort**0.5), 6))
    first, second = (chosen[side] for side in np.triu_indices(len(chosen), 1))
    if not len(first):
        return
    rows = _varied_rows(target, int(np.clip(effort * _PAIR_CELLS / (4 * len(first)), 200, 1_000)))
    values, few = grid.values[rows], target.rows(rows)
    for sign, operation in _OPERATIONS.items():
        results = operation(values[:, first], values[:, second])
        left = unexplained(sorted_rows(results), few)
        if left.min() > 0.5:
            continue
        pair = np.array([first[left.argmin()], second[left.argmin()]])
        for a, b in (pair, pair[::-1]) if sign in "−/" else (pair,):
            text = f"{grid.names[a]!r} {sign} {grid.names[b]!r}"
            result = operation(grid.values[:, a], grid.values[:, b])
            yield from _score(np.array([a, b]), text, result, grid, target)


def _best_columns(grid: Grid, numbers: np.ndarray, target: Target, count: int) -> np.ndarray:
    """The columns that tell most alone, and those that weigh most in a linear fit of ranks."""
    if len(numbers) <= count:
        return numbers
    numbers = numbers[: max(min(_LINEAR_COLUMNS, len(grid) // 5), count)]
    inputs = ranks(grid.values[:1_000, numbers])
    gram = inputs.T @ inputs + 1e-3 * len(inputs) * np.eye(len(numbers))
    weights = np.linalg.solve(gram, inputs.T @ target.rows(slice(1_000)).matrix())
    heavy = numbers[np.argsort(-np.sum(weights**2, axis=1))[: count // 2]]
    return np.r_[heavy, numbers[~np.isin(numbers, heavy)]][:count]


def _varied_rows(target: Target, count: int) -> np.ndarray:
    """The first rows, with the commonest value held to about half so that rare ones show."""
    seen, counts = np.unique(target.values, return_counts=True)
    usual = target.values == seen[counts.argmax()]
    return np.flatnonzero(~usual | (np.cumsum(usual) <= count // 2))[:count]


def _linear(grid: Grid, numbers: np.ndarray, target: Target) -> Iterator[Formula]:
    columns = numbers[: min(_LINEAR_COLUMNS, len(grid) // 5)]
    values, wanted = grid.values[:, columns], _as_numbers(target)
    if fit := _sparse_fit(values[:_ROWS], wanted[:_ROWS]):
        kept, weights, constant = fit
        names = [grid.names[i] for i in columns[kept]]
        text = _sum_text(names, weights, constant if abs(constant) > 1e-4 * wanted.std() else 0)
        yield from _score(columns[kept], text, values[:, kept] @ weights + constant, grid, target)
    positive = np.flatnonzero((values > 0).mean(axis=0) > 0.8)
    if not target.numeric or (wanted > 0).mean() < 0.8:
        return
    logs = np.log(values[:, positive])
    if fit := _sparse_fit(logs[:_ROWS], np.log(wanted[:_ROWS])):
        kept, powers, constant = fit
        columns = columns[positive[kept]]
        text = _product_text([grid.names[i] for i in columns], powers, float(np.exp(constant)))
        yield from _score(columns, text, np.exp(logs[:, kept] @ powers + constant), grid, target)


def _sparse_fit(
    values: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float] | None:
    """The few columns whose weighted sum is nearly ``wanted``, their weights and a constant."""
    values, wanted = values[np.isfinite(wanted)], wanted[np.isfinite(wanted)]
    known = np.isfinite(values)
    centre = np.where(known, values, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    filled = np.where(known, values - centre, 0)
    scale = filled.std(axis=0)
    kept = np.flatnonzero((scale > 0) & np.isfinite(scale))
    if len(kept) < 2 or not 0 < wanted.std() < np.inf:
        return None
    scaled, goal = filled / np.where(scale > 0, scale, 1), (wanted - wanted.mean()) / wanted.std()
    needed = _eliminate(scaled[:, kept], goal)
    if needed is None or not 2 <= len(kept := kept[needed]) <= _MAX_TERMS:
        return None
    rows = known[:, kept].all(axis=1)
    if rows.sum() < 5 * len(kept):
        return None
    inputs, wanted = np.column_stack([scaled[rows][:, kept], np.ones(rows.sum())]), wanted[rows]
    trusted = np.ones(len(wanted), bool)
    for _ in range(4):  # Trimming keeps a few rows that break the formula from bending it.
        solution = np.linalg.lstsq(inputs[trusted], wanted[trusted])[0]
        errors = np.abs(inputs @ solution - wanted)
        trusted = errors <= np.quantile(errors, 0.9)
    if (real := np.abs(solution[:-1]) > 1e-4 * wanted.std()).sum() < 2:
        return None
    kept, weights = kept[real], (solution[:-1] / scale[kept])[real]
    return kept, weights, float(solution[-1] - weights @ centre[kept])


def _eliminate(scaled: np.ndarray, goal: np.ndarray) -> np.ndarray | None:
    """Drop the least needed column while that costs next to nothing. ``None`` for a poor fit."""
    gram, moments = scaled.T @ scaled / len(goal), scaled.T @ goal / len(goal)
    kept = np.arange(len(moments))
    inverse = np.linalg.inv(gram + 1e-9 * np.eye(len(kept)))
    if (left := 1 - moments @ inverse @ moments) > 0.25:
        return None
    while len(kept) > 1:
        costs = (inverse @ moments[kept]) ** 2 / np.diag(inverse)
        if costs[worst := int(costs.argmin())] > max(0.2 * left, 1e-6):
            break
        kept = np.delete(kept, worst)
        inverse = np.linalg.inv(gram[np.ix_(kept, kept)] + 1e-9 * np.eye(len(kept)))
    return kept


def _sum_text(names: list[str], weights: np.ndarray, constant: float) -> str:
    terms = [
        (weight < 0, repr(name) if f"{abs(weight):.3g}" == "1" else f"{abs(weight):.3g} × {name!r}")
        for name, weight in zip(names, weights, strict=True)
    ]
    terms.sort(key=lambda term: term[0])
    terms += [(constant < 0, f"{abs(constant):.3g}")] if constant else []
    return " ".join(f"{'−' if minus else '+'} {term}" for minus, term in terms).removeprefix("+ ")


def _product_text(names: list[str], powers: np.ndarray, factor: float) -> str:
    text = f"{factor:.3g}"
    for power, name in sorted(zip(powers, names, strict=True), reverse=True):
        raised = "" if f"{abs(power):.2g}" == "1" else f"^{abs(power):.2g}"
        text += f" {'/' if power < 0 else '×'} {name!r}{raised}"
    return text.removeprefix("1 × ")
