"""``Classifier`` and ``Regressor``: scikit-learn's conventions around ``learn``."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from rung.core.records import Finding
from rung.estimators import arguments
from rung.estimators.learning import Outputs, learn
from rung.settings import Settings

PerLayer = float | Sequence[float]


class _Estimator(BaseEstimator):
    """What the classifier and the regressor share: their parameters, and fitting."""

    def __init__(
        self,
        *,
        hidden: int | Sequence[int] | None = None,
        activation: str | None = None,
        init: str | None = None,
        optimizer: str | None = None,
        learning_rate: float | None = None,
        schedule: str | None = None,
        epochs: float | None = None,
        batch_size: int | None = None,
        weight_decay: float | None = None,
        l1: PerLayer | None = None,
        l2: PerLayer | None = None,
        dropout: PerLayer | None = None,
        trials: int | None = None,
        ensemble: int | None = None,
        work: float | None = None,
        budget: float | str | None = None,
        random_state: int | np.random.RandomState | None = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.hidden = hidden
        self.activation = activation
        self.init = init
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.epochs = epochs
        self.batch_size = batch_size
        self.weight_decay = weight_decay
        self.l1 = l1
        self.l2 = l2
        self.dropout = dropout
        self.trials = trials
        self.ensemble = ensemble
        self.work = work
        self.budget = budget
        self.random_state = random_state
        self.settings = settings

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.multi_output = True
        tags.non_deterministic = self.budget is not None
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_learned")

    def _begin(self, X: Any) -> tuple[pd.DataFrame, Settings]:
        """Forget an earlier fit first, so that a failure cannot leave half of each."""
        self.__dict__.pop("_learned", None)
        settings = arguments.settings_of(self.get_params(deep=False))
        return arguments.frame_of(self, X, reset=True), settings

    def _learn(self, frame: pd.DataFrame, outputs: Outputs, settings: Settings) -> Self:
        self._learned = learned = learn(frame, outputs, settings)
        self.n_outputs_ = len(learned.priors)
        self.columns_ = learned.task.input.roles() if learned.task else ()
        self.members_ = learned.model
        increases = {item.column: max(item.increase.value, 0.0) for item in learned.importance}
        shares = np.array([increases.get(name, 0.0) for name in learned.names])
        self.__dict__.pop("feature_importances_", None)
        if learned.importance:
            self.feature_importances_ = shares / (shares.sum() or 1.0)
        _warn(learned.notes)
        return self

    def _values(self, X: Any) -> list[np.ndarray]:
        check_is_fitted(self)
        values, notes = self._learned.predict(arguments.frame_of(self, X, reset=False))
        _warn(notes)
        return values


def _warn(notes: Iterable[Finding]) -> None:
    for note in notes:
        if note.severity != "note":
            warnings.warn(f"{note.message} {note.advice}".strip(), stacklevel=4)


class Classifier(ClassifierMixin, _Estimator):
    """A searched ensemble of dense nets, for one or several outputs of classes.

    The parameters are the settings of ``rung.train``, and ``None`` leaves one to the search.
    ``settings`` is a dict of any others. ``class_weight`` is ``"balanced"``, a dict by class, or a
    list with a dict for each output. After ``fit``, ``columns_`` says how each column was read,
    and ``members_`` holds the networks with their recipes and shares.
    """

    def __init__(
        self,
        *,
        hidden: int | Sequence[int] | None = None,
        activation: str | None = None,
        init: str | None = None,
        optimizer: str | None = None,
        learning_rate: float | None = None,
        schedule: str | None = None,
        epochs: float | None = None,
        batch_size: int | None = None,
        weight_decay: float | None = None,
        l1: PerLayer | None = None,
        l2: PerLayer | None = None,
        dropout: PerLayer | None = None,
        trials: int | None = None,
        ensemble: int | None = None,
        work: float | None = None,
        budget: float | str | None = None,
        class_weight: str | Mapping[Any, float] | Sequence[Mapping[Any, float]] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(
            hidden=hidden,
            activation=activation,
            init=init,
            optimizer=optimizer,
            learning_rate=learning_rate,
            schedule=schedule,
            epochs=epochs,
            batch_size=batch_size,
            weight_decay=weight_decay,
            l1=l1,
            l2=l2,
            dropout=dropout,
            trials=trials,
            ensemble=ensemble,
            work=work,
            budget=budget,
            random_state=random_state,
            settings=settings,
        )
        self.class_weight = class_weight

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search and train. ``X`` may hold text, dates and missing values, in an array or frame."""
        frame, settings = self._begin(X)
        columns, _ = arguments.columns_of(self, y, len(frame))
        for column in columns:
            check_classification_targets(column)
        # Indices keep apart the labels that a file's reader would merge, such as "a" and "A".
        uniques = [np.unique(column, return_inverse=True) for column in columns]
        classes = [labels for labels, _ in uniques]
        indices = np.column_stack([index for _, index in uniques])
        weights = arguments.row_weights(sample_weight, len(frame))
        class_weight = self.class_weight
        if len(classes) > 1 and class_weight == "balanced":  # No row weight balances them all.
            class_weight, settings = None, settings.changed(class_weight="balanced")
        emphasis = arguments.class_emphasis(class_weight, classes, indices, weights)
        self.classes_ = classes if len(classes) > 1 else classes[0]
        outputs = Outputs(indices, tuple(map(len, classes)), weights, emphasis)
        return self._learn(frame, outputs, settings)

    def predict_proba(self, X: Any) -> np.ndarray | list[np.ndarray]:
        """Probabilities ``[rows, classes]`` in the order of ``classes_``.

        For several outputs, it is a list of those.
        """
        values = self._values(X)
        return values if len(values) > 1 else values[0]

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class: ``[rows]``, or ``[rows, outputs]``."""
        values = self._values(X)
        if len(values) == 1:
            return self.classes_[values[0].argmax(axis=1)]
        pairs = zip(self.classes_, values, strict=True)
        columns = [labels[probabilities.argmax(axis=1)] for labels, probabilities in pairs]
        mixed = len({column.dtype for column in columns}) > 1
        return np.stack(columns, axis=1, dtype=object if mixed else None)


class Regressor(RegressorMixin, _Estimator):
    """A searched ensemble of dense nets, for one or several numbers.

    The parameters are the settings of ``rung.train``, and ``None`` leaves one to the search.
    ``settings`` is a dict of any others. After ``fit``, ``columns_`` says how each column was read,
    and ``members_`` holds the networks with their recipes and shares.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search and train. ``X`` may hold text, dates and missing values, in an array or frame."""
        frame, settings = self._begin(X)
        columns, self._flat = arguments.columns_of(self, y, len(frame))
        values = check_array(np.column_stack(columns), dtype=np.float64, input_name="y")
        weights = arguments.row_weights(sample_weight, len(frame))
        return self._learn(frame, Outputs(values, (), weights, np.ones(len(frame))), settings)

    def predict(self, X: Any) -> np.ndarray:
        """The predicted values: ``[rows]`` or ``[rows, outputs]``, as ``y`` was."""
        values = np.hstack(self._values(X))
        return values[:, 0] if self._flat else values
