"""Boosted trees beside the dense nets: trained by LightGBM, and evaluated by a compiled kernel."""
