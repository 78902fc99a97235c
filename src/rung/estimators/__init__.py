"""scikit-learn estimators on the table task and the search of ``rung.train``."""

from rung.estimators.scikit import Classifier, Regressor

__all__ = ["Classifier", "Regressor"]
