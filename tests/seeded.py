"""Settings under which a property test draws the same examples on every run."""

from hypothesis import HealthCheck, settings


def seeded(examples):
    untimed = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
    return settings(max_examples=examples, derandomize=True, database=None, **untimed)
