"""Hyperparameter tuning: random search from coarse to fine, with successive halving.

Only ``study`` imports Optuna, and nothing imports it from here.
"""
