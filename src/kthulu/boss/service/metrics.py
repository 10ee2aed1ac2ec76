"""The boss's metrics, for Prometheus."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import Counter, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from kthulu.boss.service.boss import Boss
from kthulu.boss.service.request import BossRequest
from kthulu.protocol.errors import KthuluError
from kthulu.runtime.http_errors import as_http_error

_REQUESTS = Counter("kthulu_requests", "Chat requests.", ["model", "status"], registry=None)
_SECONDS = Histogram(
    "kthulu_request_seconds",
    "From a chat request to the end of its reply.",
    ["model"],
    registry=None,
    buckets=(0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600),
)


@contextmanager
def measure(model: str, request: BossRequest) -> Iterator[None]:
    started, status = time.monotonic(), "left"
    try:
        yield
        status = str(request.status)
    except KthuluError as error:
        status = str(as_http_error(error).status)
        raise
    finally:
        _REQUESTS.labels(model, status).inc()
        _SECONDS.labels(model).observe(time.monotonic() - started)


async def answer(request: BossRequest) -> None:
    await request.begin(200, "text/plain; version=0.0.4; charset=utf-8")
    await request.write(generate_latest(_Collector(request.boss)), last=True)


class _Collector:
    def __init__(self, boss: Boss) -> None:
        self._boss = boss

    def collect(self) -> Iterator[Metric]:
        yield from (*_REQUESTS.collect(), *_SECONDS.collect())
        boss, status = self._boss, self._boss.status()
        memory = GaugeMetricFamily("kthulu_device_bytes", "Memory.", labels=["device", "part"])
        for device in status.devices:
            for part in ("total", "leased", "strangers", "free"):
                memory.add_metric([device.id, part], getattr(device, f"{part}_mib") << 20)
        yield memory
        for name, about, count in (
            ("leases", "Leases held.", len(status.leases)),
            ("waiters", "Leases asked for.", len(status.queue)),
            ("sessions", "Sessions with a lease.", len(status.sessions)),
            ("models", "Models loaded, or on their way in or out.", len(status.models)),
            ("open_requests", "Chat requests under way.", sum(m.requests for m in status.models)),
        ):
            yield GaugeMetricFamily(f"kthulu_{name}", about, count)
        yield CounterMetricFamily("kthulu_loads", "Models loaded.", boss.pool.loads)
        yield CounterMetricFamily("kthulu_preemptions", "Notices to leave.", boss.ledger.notices)
