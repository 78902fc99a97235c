"""Errors, plain records and small services, which every layer may use."""
