"""The search of ``rung tune``: random draws from coarse to fine, with successive halving.

Only ``study`` imports Optuna, and nothing imports it from here.
"""
