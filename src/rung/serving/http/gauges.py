"""What the server counts for Prometheus. No label takes its value from a caller."""

from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_SIZES = tuple(2**power for power in range(11))


class Gauges:
    """The server's Prometheus counters and histograms."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        common: dict[str, Any] = {"namespace": "rung", "registry": self.registry}
        requests = Counter("requests", "Requests answered", ("route", "status"), **common)
        seconds = Histogram(
            "request_seconds", "Time to answer", ("route",), buckets=_SECONDS, **common
        )
        predictions = Counter("predictions", "Inputs answered", ("arm",), **common)
        self.requests, self.seconds = cache(requests.labels), cache(seconds.labels)
        self.predictions = cache(predictions.labels)
        self.batches = Histogram("batch_inputs", "Inputs in a batch", buckets=_SIZES, **common)
        self.labels = Counter("feedback", "Labels stored", **common)
        self.in_flight = Gauge("requests_in_flight", "Requests under way", **common)
