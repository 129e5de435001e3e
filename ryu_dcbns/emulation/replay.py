"""Sends a trace's requests to a lab's API, with traffic in every slice, and compares the result with `simulate`."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mininet_topos.lab import Lab, ManagedController
from mininet_topos.streams import DRAIN_TIMEOUT_S, RateStep, Stream, StreamScheduler
from ryu_dcbns.client import ApiError, Client, build_slice_path
from ryu_dcbns.emulation import scaling
from ryu_dcbns.emulation.flows import list_flows, list_usage_shares
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.simulation.metrics import Record
from ryu_dcbns.simulation.simulator import simulate

type Document = dict[str, Any]

# The load that the userspace datapath sustains on `REFERENCE_SWITCH_COUNT` switches. A larger lab sustains less.
TOTAL_MBPS, REQUESTS_PER_S, REFERENCE_SWITCH_COUNT = 30, 20, 20
# How long traffic continues after the last arrival.
TAIL_DURATION_S = 2.0
# The `lifetime_s` sent to the controller is at least this many times the wall-clock time until the DELETE.
_LIFETIME_MARGIN = 4
# Absorbs floating-point error in `arrival_s + lifetime_s`, so that a DELETE precedes a simultaneous POST.
_TIME_TOLERANCE_S = 1e-7
# The controller computes a large network's centrality within a second of discovering it.
_START_DELAY_S = 1.2
_PLACEMENT_FIELDS = ("route", "route_links", "function_nodes")
_EMBEDDING_FIELDS = ("node_mapping", "link_ids")


@dataclass(frozen=True)
class ReplayOptions:
    policy: str = "dcb"
    seed: int = 0
    learning: bool = True
    seconds: float = 60
    total_mbps: float | None = None


class ApiCall(NamedTuple):
    """A POST or DELETE of `requests[request_index]`, `time_s` wall-clock seconds after the start."""

    time_s: float
    request_index: int
    is_delete: bool


@dataclass
class _Measurements:
    """What the lab returned, by request index."""

    responses: dict[int, Document] = field(default_factory=dict)
    streams: dict[int, list[Stream]] = field(default_factory=dict)
    moved_count: int = 0
    max_lag_s: float = 0.0


def build_schedule(requests: Sequence[SliceRequest], time_scale: float, duration_s: float) -> list[ApiCall]:
    """Order one POST and one DELETE per request by trace time, so that the order does not depend on the lab's speed."""
    calls = []
    for index, request in enumerate(requests):
        arrival_s = request.arrival_s or 0.0
        end_s = max(arrival_s + (request.lifetime_s or math.inf) - _TIME_TOLERANCE_S, arrival_s)
        calls.append(ApiCall(arrival_s * time_scale, index, is_delete=False))
        calls.append(ApiCall(min(end_s * time_scale, duration_s), index, is_delete=True))
    return sorted(calls)


class Replay:
    """The constructor validates, scales and simulates the inputs; `run_lab` measures them."""

    def __init__(self, network: Network, requests: Sequence[SliceRequest], options: ReplayOptions) -> None:
        self._options = options
        network, requests = scaling.prepare_inputs(network, requests)
        self._unscaled_records = self._run_simulation(network, requests)
        speed = min(REFERENCE_SWITCH_COUNT / len(network.nodes), 1)
        total_mbps = options.total_mbps or TOTAL_MBPS * speed
        self.bandwidth_scale = scaling.compute_bandwidth_scale(requests, self._unscaled_records, total_mbps)
        self.seconds = max(options.seconds, len(requests) / (REQUESTS_PER_S * speed))
        span_s = requests[-1].arrival_s or max(request.lifetime_s or self.seconds for request in requests)
        self.time_scale = self.seconds / span_s
        # Lifetimes are an input of the policy, so they are multiplied only if `_LIFETIME_MARGIN` requires it.
        time_factor = 2.0 ** max(math.ceil(math.log2(_LIFETIME_MARGIN * self.time_scale)), 0)
        self._network, self._requests = scaling.scale_inputs(network, requests, self.bandwidth_scale, time_factor)
        self._records = self._run_simulation(self._network, self._requests)
        self._wall_s_per_trace_s = self.time_scale / time_factor
        self._schedule = build_schedule(self._requests, self._wall_s_per_trace_s, self.seconds + TAIL_DURATION_S)

    def run_lab(self, on_progress: Callable[[int], object] = lambda _: None) -> Document:
        """Return the report. `on_progress(1)` is called after each POST."""
        options = self._options
        settings = {"POLICY": options.policy, "SEED": options.seed, "LEARNING": options.learning}
        with Lab(
            self._network, ManagedController({f"DCBNS_{name}": str(value) for name, value in settings.items()})
        ) as lab:
            lab.wait_ready()
            client = Client(lab.api_url)
            # The controller loads its graph kernels at the first such request, which takes seconds.
            if graph := next((request for request in self._requests if not request.is_chain), None):
                with contextlib.suppress(ApiError):
                    client.post("/v1/slices?dry_run=true", _build_body(graph))
            time.sleep(_START_DELAY_S)
            with StreamScheduler(lab) as streams:
                try:
                    measurements = self._send_requests(client, streams, on_progress)
                finally:
                    lab.check_controller()
        return self._build_report(measurements)

    def _run_simulation(self, network: Network, requests: Sequence[SliceRequest]) -> Sequence[Record]:
        options = self._options
        return simulate(network, requests, options.policy, options.seed, learning=options.learning).records

    def _send_requests(
        self, client: Client, streams: StreamScheduler, on_progress: Callable[[int], object]
    ) -> _Measurements:
        measurements, start_time = _Measurements(), time.monotonic()
        stop_times = {
            call.request_index: start_time + call.time_s - DRAIN_TIMEOUT_S for call in self._schedule if call.is_delete
        }
        for time_s, index, is_delete in self._schedule:
            if is_delete and index not in measurements.streams:
                continue
            lag_s = time.monotonic() - start_time - time_s
            measurements.max_lag_s = max(measurements.max_lag_s, lag_s)
            time.sleep(max(-lag_s, 0))
            request = self._requests[index]
            if is_delete:
                for stream in measurements.streams[index]:
                    streams.stop(stream)
                measurements.moved_count += _delete_slice(client, str(request.id)) > 0
                continue
            try:
                response = client.post("/v1/slices", _build_body(request))
            except ApiError as error:
                response = {"error": str(error)}
            else:
                shares = [
                    (start_time + at * self._wall_s_per_trace_s, share) for at, share in list_usage_shares(request)
                ]
                measurements.streams[index] = [
                    streams.start(
                        *flow.find_addresses(response),
                        flow.mbps,
                        stop_times[index],
                        steps=[RateStep(step_time, share * flow.mbps) for step_time, share in shares],
                        dscp=(request.match and request.match.dscp) or 0,
                    )
                    for flow in list_flows(request)
                ]
            measurements.responses[index] = response
            on_progress(1)
        return measurements

    def _build_report(self, measurements: _Measurements) -> Document:
        slices = [
            _build_slice_report(request, record, measurements.responses[index], measurements.streams.get(index))
            for index, (request, record) in enumerate(zip(self._requests, self._records, strict=True))
        ]
        return {
            "requests": len(slices),
            "policy": self._options.policy,
            "time_scale": self.time_scale,
            "bandwidth_scale": self.bandwidth_scale,
            "unscaled": _summarize_acceptance([record.accepted for record in self._unscaled_records]),
            "simulated": _summarize_acceptance([record.accepted for record in self._records]),
            "measured": _summarize_acceptance([row["accepted"] for row in slices]),
            "same_decisions": sum(row["same_decision"] for row in slices),
            "moved": measurements.moved_count,
            "worst_lag_s": measurements.max_lag_s,
            "slices": slices,
        }


def _build_body(request: SliceRequest) -> Document:
    return request.model_dump(exclude_none=True, exclude={"arrival_s", "usage_mbps"})


def _delete_slice(client: Client, slice_id: str) -> int:
    """Return how often the slice was moved, or 0 if the controller has already removed it."""
    try:
        move_count = client.get(build_slice_path(slice_id))["moves"]
        client.delete(build_slice_path(slice_id))
    except ApiError as error:
        if error.status != 404:
            raise
        return 0
    return move_count


def _build_slice_report(
    request: SliceRequest, record: Record, response: Document, streams: list[Stream] | None
) -> Document:
    """Rates are sums over the slice's flows."""
    decision = record.as_decision()
    fields = _PLACEMENT_FIELDS if request.is_chain else _EMBEDDING_FIELDS
    measured_streams = [stream for stream in streams or () if stream.sent_count]
    return {
        "id": record.id,
        "type": request.type,
        "simulated": record.accepted,
        "accepted": streams is not None,
        "same_decision": all(response.get(name) == decision.get(name) for name in fields),
        "route": response.get("route"),
        "reason": response.get("error"),
        "promised_mbps": sum(flow.mbps for flow in list_flows(request)),
        "follows_usage": bool(request.usage_mbps),
        "offered_mbps": sum(stream.offered_mbps or 0 for stream in measured_streams) if measured_streams else None,
        "delivered_mbps": sum(stream.delivered_mbps or 0 for stream in measured_streams) if measured_streams else None,
        "sent_packets": sum(stream.sent_count for stream in measured_streams),
        "received_packets": sum(stream.received_count for stream in measured_streams),
    }


def _summarize_acceptance(accepted: Sequence[bool]) -> Document:
    return {"accepted": sum(accepted), "acceptance": sum(accepted) / len(accepted)}
