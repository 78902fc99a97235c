"""Hyperparameter search and ensembling, for any task, through its trainer."""
