"""Benchmarks of rung beside its peers. Run each as ``python -m benchmarks.NAME``."""
