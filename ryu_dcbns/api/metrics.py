"""Prometheus metrics, read from the live state at each scrape."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import falcon
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ryu_dcbns.api.middleware import CALLER_KEY
from ryu_dcbns.api.schemas import build_network_document
from ryu_dcbns.controller.service import Controller
from ryu_dcbns.model.health import Measurement
from ryu_dcbns.model.request import SLICE_TYPES
from ryu_dcbns.model.tenant import Tenant

_LINK_FIELDS = {
    "bandwidth_mbps": "Capacity",
    "free_mbps": "Bandwidth neither reserved nor forecast",
    "booked_mbps": "Sum of the slices' full rates",
    "forecast_mbps": "Hard slices' rates plus the statistical forecast",
    "used_mbps": "Traffic in the busier direction",
    "loss": "Packet loss ratio",
    "measured_delay_ms": "One-way delay by probe",
}
_DIRECTION_FIELDS = {
    "rate_mbps": "Traffic admitted",
    "over_rate_mbps": "Traffic dropped for exceeding the slice's rate",
    "loss": "Loss ratio of admitted packets inside the network",
}


def _build_gauge(
    name: str, help_text: str, labels: list[str], rows: Iterable[tuple[list[str], float | None]]
) -> Metric:
    """Build `dcbns_{name}`. A `_ms` field is exported as `_seconds`, the base unit that Prometheus requires."""
    name, divisor = (name.removesuffix("_ms") + "_seconds", 1000) if name.endswith("_ms") else (name, 1)
    family = GaugeMetricFamily(f"dcbns_{name}", help_text, labels=labels)
    for label_values, value in rows:
        if value is not None:
            family.add_metric(label_values, value / divisor)
    return family


class MetricsResource:
    def __init__(self, controller: Controller) -> None:
        self._controller, self._process_collector = controller, ProcessCollector(registry=None)

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        caller, registry = request.env.get(CALLER_KEY), CollectorRegistry()
        registry.register(_StateCollector(self._controller, caller))
        if caller is None:
            registry.register(self._process_collector)
        response.content_type, response.data = CONTENT_TYPE_LATEST, generate_latest(registry)


class _StateCollector(Collector):
    """A tenant, as `caller`, gets only its own slices and events."""

    def __init__(self, controller: Controller, caller: Tenant | None) -> None:
        self._controller, self._caller = controller, caller

    def collect(self) -> Iterator[Metric]:
        events = CounterMetricFamily("dcbns_events", "Events since the controller started", labels=["kind"])
        event_log = self._controller.event_log
        counts = event_log.counts_by_tenant[self._caller.name] if self._caller else event_log.counts
        for kind, count in counts.items():
            events.add_metric([kind], count)
        yield events
        yield from self._collect_network()
        yield from self._collect_slices()

    def _collect_network(self) -> Iterator[Metric]:
        network = build_network_document(self._controller)
        yield GaugeMetricFamily(
            "dcbns_network_state", "The paper's state: 1 lightly loaded to 3 heavily", network["state"]
        )
        yield _build_gauge(
            "node_free_cpu", "Cores not reserved", ["node"], (([n["id"]], n["free_cpu"]) for n in network["nodes"])
        )
        for field, help_text in _LINK_FIELDS.items():
            rows = (([edge["id"]], edge[field]) for edge in network["edges"])  # type: ignore[literal-required]
            yield _build_gauge(f"link_{field}", help_text, ["link"], rows)

    def _collect_slices(self) -> Iterator[Metric]:
        sla = self._controller.manager.sla
        slices = [(slice_, sla.get_health(slice_)) for slice_ in self._controller.list_slices(self._caller)]
        counts = Counter({(kind, "active", "idle"): 0 for kind in SLICE_TYPES})
        counts.update((slice_.request.type, slice_.state, health.status) for slice_, health in slices)
        yield _build_gauge(
            "slices", "Slices", ["type", "state", "promise"], ((list(key), n) for key, n in counts.items())
        )
        bandwidths = (([slice_.id, slice_.request.type], slice_.request.bandwidth_mbps) for slice_, _ in slices)
        yield _build_gauge("slice_promised_mbps", "Guaranteed bandwidth", ["slice", "type"], bandwidths)
        # Idle slices have no measurements and would dominate the size of a scrape.
        non_idle = [(slice_.id, health) for slice_, health in slices if health.status != "idle"]
        yield from _collect_measurements("slice", ["slice"], [([name], health) for name, health in non_idle])
        yield from _collect_measurements(
            "connection",
            ["slice", "virtual_link", "source", "target"],
            [
                ([name, str(connection.link), connection.source, connection.target or ""], connection)
                for name, health in non_idle
                for connection in health.connections
            ],
        )


def _collect_measurements(
    prefix: str, labels: list[str], measurements: Sequence[tuple[list[str], Measurement]]
) -> Iterator[Metric]:
    """Each of `measurements` starts with its values of `labels`."""
    violated = ((values, float(each.status == "violated")) for values, each in measurements)
    yield _build_gauge(f"{prefix}_violated", "1 while the SLA is violated", labels, violated)
    rtts_ms = ((values, each.rtt_ms) for values, each in measurements)
    yield _build_gauge(f"{prefix}_rtt_ms", "Round-trip time by probe", labels, rtts_ms)
    for field, help_text in _DIRECTION_FIELDS.items():
        rows = (
            ([*values, direction], getattr(getattr(each, direction), field))
            for values, each in measurements
            for direction in ("forward", "reverse")
        )
        yield _build_gauge(f"{prefix}_{field}", help_text, [*labels, "direction"], rows)
