"""What /metrics tells Prometheus."""

import threading
from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector

from ...inference.drift import Window
from ..predictor import Prediction

_SECONDS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)
_PHOTOS = (1, 2, 4, 8, 16, 32, 64, 128)


class Monitor(Collector):
    def __init__(self, digest: str, window: Window | None) -> None:
        self._registry, self._window = CollectorRegistry(), window
        self._scraping = threading.Lock()  # each measure of drift takes memory
        own: dict[str, Any] = {"namespace": "oarlock", "registry": self._registry}
        self.requests = Counter("requests", "Inference requests", ["route", "status"], **own)
        self.seconds = Histogram("request_seconds", "Latency", ["route"], buckets=_SECONDS, **own)
        self.queue = Gauge("queue_length", "Requests in hand", **own)
        self._batches = Histogram("batch_size", "Photos in a batch", buckets=_PHOTOS, **own)
        self._decisions = Counter("decisions", "Answers", ["column", "decision"], **own)
        self._unreadable = Counter("unreadable_photos", "Rows with an error", **own)
        Info("model", "The model being served", **own).info({"digest": digest})
        ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def add(self, batch: list[Prediction]) -> None:
        answered = [one for one in batch if not one.error]
        self._batches.observe(len(batch))
        self._unreadable.inc(len(batch) - len(answered))
        for one in answered:
            of_class = [] if one.label is None else [("class", one.decision)]
            for column, decision in [*of_class, *one.decisions.items()]:
                self._decisions.labels(column, decision or "none").inc()
            if self._window:
                self._window.add(one.embedding, one.codes, one.is_rejected)

    def text(self) -> bytes:
        with self._scraping:
            return generate_latest(self._registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Drift is measured when Prometheus asks, so that no answer waits for it."""
        if not (self._window and (drift := self._window.measure())):
            return
        figures = {
            "detected": ("1 if the window has drifted from val", drift.found),
            "p_value": ("Of the two-sample test on features", drift.p_value),
            "effect": ("The share of foreign photos that would differ as much", drift.effect),
            "photos": ("Photos in the window", len(drift.change)),
            "rejected_share": ("The share of the window that was rejected", drift.rejected),
        }
        for name, (meaning, value) in figures.items():
            yield GaugeMetricFamily(f"oarlock_drift_{name}", meaning, float(value))
        by_column = {"shift": "Of the answers, from val's", "estimated_accuracy": "From confidence"}
        for name, meaning in by_column.items():
            family = GaugeMetricFamily(f"oarlock_drift_{name}", meaning, labels=["column"])
            for one in drift.columns:
                family.add_metric([one.column], getattr(one, name))
            yield family
