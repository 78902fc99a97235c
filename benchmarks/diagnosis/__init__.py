"""Faults planted one at a time in real data and real training, beside healthy runs."""
