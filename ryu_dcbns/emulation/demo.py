"""Creates slices on the demo network and checks their SLAs with real traffic."""

import re
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from mininet_topos.lab import Lab
from mininet_topos.traffic import IperfResult, IperfSession, PingSession, compute_payload_mbps
from ryu_dcbns.client import ApiError, Client, build_slice_path

type Document = dict[str, Any]

REQUESTS: tuple[Document, ...] = (
    {"id": "video", "type": "embb", "source": "h1", "destination": "h4", "bandwidth_mbps": 15, "max_rtt_ms": 50},
    {"id": "robot", "type": "urllc", "source": "h2", "cpu": [8], "bandwidth_mbps": 5, "max_rtt_ms": 10},
    {"id": "sensors", "type": "mmtc", "source": "h6", "cpu": [8, 32], "bandwidth_mbps": 2, "max_rtt_ms": 200},
)
EMBB_REQUEST = REQUESTS[0]
OVERSIZED_REQUEST = {"type": "embb", "source": "h3", "destination": "h7", "bandwidth_mbps": 100}

RATE_SHARE_RANGE = (0.9, 1.1)
MAX_LOSS_PERCENT = 1.0
FLOOD_FACTOR = 2
INJECTED_LOSS_PERCENT = 5
MAX_OUTAGE_S = 1.0
MAX_REMEDIATION_S = 5.0
_WAIT_TIMEOUT_S = 10
_BACKGROUND_DURATION_S = 86_000


class Reporter(Protocol):
    def print_step(self, title: str) -> None: ...
    def print_message(self, text: str) -> None: ...
    def print_table(self, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None: ...
    def print_result(self, passed: bool, text: str) -> None: ...


class Scenario:
    """Each step appends the messages of its failed checks to `failures`."""

    def __init__(self, lab: Lab, reporter: Reporter) -> None:
        self._lab, self._reporter = lab, reporter
        self._client = Client(lab.api_url)
        self.failures: list[str] = []

    def _record_check(self, passed: bool, text: str) -> None:
        self._reporter.print_result(passed, text)
        if not passed:
            self.failures.append(text)


class Demo(Scenario):
    def run(self) -> None:
        for step in (
            self.create_slices,
            self.measure_slices,
            self.check_rejection,
            self.flood_link,
            self.cut_link,
            self.inject_loss,
            self.delete_slices,
        ):
            step()
            self._lab.check_controller()

    def create_slices(self) -> None:
        self._reporter.print_step("Create three slices")
        rows = []
        for request in REQUESTS:
            slice_ = self._client.post("/v1/slices", request)
            target = slice_["server_name"] + ("" if slice_["destination"] else " (the agent's choice)")
            rows.append(
                [slice_["id"], slice_["type"], slice_["source"], target, slice_["address"], _format_route(slice_)]
            )
        self._reporter.print_table(["SLICE", "TYPE", "FROM", "TO", "ADDRESS", "ROUTE"], rows)

    def measure_slices(self) -> None:
        self._reporter.print_step("Run iperf3 through each slice: TCP at full speed, or UDP at twice the slice's rate")
        slices = [self._get_slice(request) for request in REQUESTS]
        flows = [
            self._start_iperf(slice_, None if slice_["type"] == "embb" else 2, seconds=4, omit_s=2) for slice_ in slices
        ]
        # The meter of a saturated slice would drop pings too, so they run after iperf3.
        results = [flow.result() for flow in flows]
        pings = [
            PingSession(self._lab, slice_["source"], slice_["address"], count=20, interval_s=0.02) for slice_ in slices
        ]
        rows, failed_ids = [], []
        for slice_, result, session in zip(slices, results, pings, strict=True):
            rtt_ms, share = session.result().median_ms, result.mbps / slice_["bandwidth_mbps"]
            passed = (
                RATE_SHARE_RANGE[0] <= share <= RATE_SHARE_RANGE[1]
                and rtt_ms is not None
                and rtt_ms <= slice_["max_rtt_ms"]
            )
            failed_ids += [slice_["id"]] * (not passed)
            rate_cells = [f"{slice_['bandwidth_mbps']:g} Mbit/s", f"{result.mbps:.1f} Mbit/s ({share:.0%})"]
            rtt_cells = [f"{slice_['max_rtt_ms']:g} ms", "no reply" if rtt_ms is None else f"{rtt_ms:.1f} ms"]
            rows.append([slice_["id"], *rate_cells, *rtt_cells, "met" if passed else "VIOLATED"])
        self._reporter.print_table(["SLICE", "RATE", "MEASURED", "RTT BOUND", "MEASURED", "SLA"], rows)
        criteria = (
            f"within {RATE_SHARE_RANGE[0]:.0%} to {RATE_SHARE_RANGE[1]:.0%} of its rate, and inside its delay bound"
        )
        self._record_check(
            not failed_ids, f"{', '.join(failed_ids)}: not {criteria}" if failed_ids else f"Each is {criteria}"
        )

    def check_rejection(self) -> None:
        self._reporter.print_step(
            "Request more than the capacity: {bandwidth_mbps} Mbit/s from {source} to {destination}".format(
                **OVERSIZED_REQUEST
            )
        )
        try:
            self._client.post("/v1/slices", OVERSIZED_REQUEST)
        except ApiError as error:
            self._record_check(error.status == 409, f"Rejected: {error}")
        else:
            self._record_check(False, "The request was admitted, although no route has the capacity")

    def flood_link(self) -> None:
        slice_ = self._get_slice(EMBB_REQUEST)
        link = self._lab.get_link(slice_["route_links"][0])
        flood_mbps = FLOOD_FACTOR * link.bandwidth_mbps
        target = f"{slice_['id']}'s {link.bandwidth_mbps:g} Mbit/s link {link.id}"
        self._reporter.print_step(f"Flood {target} with {flood_mbps:g} Mbit/s of best effort")
        sender, receiver = (
            next(host for host in self._lab.plan.hosts.values() if (host.port.node, host.role) == (node, "server"))
            for node in slice_["route"][:2]
        )
        flood = IperfSession(
            self._lab, sender.id, receiver.id, receiver.ip, udp_mbps=compute_payload_mbps(flood_mbps), seconds=4
        )
        result = self._start_iperf(slice_, 0.98, seconds=3).result()
        used_mbps = self._get_edge(link.id)["used_mbps"] or 0
        self._reporter.print_message(
            f"The link carried {used_mbps:.0f} Mbit/s; the flood got {flood.result().mbps:.0f} of that."
        )
        self._check_loss(slice_, result)

    def cut_link(self) -> None:
        before = self._get_slice(EMBB_REQUEST)
        link = before["route_links"][1]
        self._reporter.print_step(f"Cut link {link} under {before['id']}")
        flow = self._start_iperf(before, 0.98, seconds=3)
        time.sleep(1)
        self._lab.cut(link)
        result, after = flow.result(), self._get_slice(EMBB_REQUEST)
        self._lab.restore_link(link)
        self._reporter.print_message(
            f"Rerouted to {_format_route(after)}" if link not in after["route_links"] else "The slice was not rerouted."
        )
        outage_s = 3 - result.mbps * 3 / compute_payload_mbps(0.98 * before["bandwidth_mbps"])
        # iperf3 counts a loss only once a later datagram arrives.
        resumed = outage_s < MAX_OUTAGE_S
        lost_ms = 3000 * result.loss_percent / 100
        self._record_check(
            resumed, f"The outage lasted {lost_ms:.0f} ms" if resumed else f"The outage exceeded {MAX_OUTAGE_S:g} s"
        )
        self._lab.wait_ready()

    def inject_loss(self) -> None:
        before = self._get_slice(EMBB_REQUEST)
        link = before["route_links"][len(before["route_links"]) // 2]
        self._reporter.print_step(f"Make link {link} silently drop {INJECTED_LOSS_PERCENT}% under {before['id']}")
        flow = self._start_iperf(before, 0.98, seconds=3 * _WAIT_TIMEOUT_S)
        self._lab.set_loss(link, INJECTED_LOSS_PERCENT)
        elapsed_s = _measure_wait(lambda: link not in self._get_slice(EMBB_REQUEST)["route_links"])
        flow.stop()
        samples = self._client.get(f"{build_slice_path(before['id'])}/history")["samples"]
        violations = [sample["promise"] for sample in samples if link in sample["promise"]["blamed_links"]]
        if violations:
            self._reporter.print_message(f"The controller reported: {violations[-1]['evidence']}")
        after = self._get_slice(EMBB_REQUEST)
        if elapsed_s is None:
            self._record_check(False, f"The slice was still on the link after {_WAIT_TIMEOUT_S} s")
        else:
            self._record_check(
                bool(violations) and elapsed_s <= MAX_REMEDIATION_S,
                f"Rerouted after {elapsed_s:.1f} s, to {_format_route(after)}",
            )
        self._check_loss(after, self._start_iperf(after, 0.98, seconds=2).result())
        self._lab.restore_link(link)

    def delete_slices(self) -> None:
        self._reporter.print_step("Delete all slices")
        for slice_ in self._client.get("/v1/slices")["slices"]:
            self._client.delete(build_slice_path(slice_["id"]))
        network = self._client.get("/v1/network")
        reserved = [edge["id"] for edge in network["edges"] if edge["free_mbps"] != edge["bandwidth_mbps"]]
        reserved += [node["id"] for node in network["nodes"] if node["free_cpu"] != node["cpu"]]
        self._record_check(
            not reserved, f"Still reserved on {', '.join(reserved)}" if reserved else "No bandwidth or CPU is reserved"
        )
        is_clean = _measure_wait(lambda: not self._count_slice_rules()) is not None
        self._record_check(
            is_clean, "No switch holds a slice's rule" if is_clean else f"{self._count_slice_rules()} rules were left"
        )

    def start_background_traffic(self) -> None:
        """Create the three slices again and send traffic through them, for the dashboard to display."""
        for request in REQUESTS:
            self._start_iperf(
                self._client.post("/v1/slices", request), 0.8, seconds=_BACKGROUND_DURATION_S, extra=["--interval", 0]
            )

    def _get_slice(self, request: Document) -> Document:
        return self._client.get(build_slice_path(request["id"]))

    def _get_edge(self, link: str) -> Document:
        return next(edge for edge in self._client.get("/v1/network")["edges"] if edge["id"] == link)

    def _start_iperf(self, slice_: Document, share: float | None, **options: Any) -> IperfSession:
        """Send UDP at `share` of the slice's rate, or TCP if `share` is None."""
        udp_mbps = share and compute_payload_mbps(share * slice_["bandwidth_mbps"])
        return IperfSession(
            self._lab, slice_["source"], slice_["server_name"], slice_["address"], udp_mbps=udp_mbps, **options
        )

    def _count_slice_rules(self) -> int:
        # A slice's rules have its number in the low bits of their cookie.
        dumps = (self._lab.run_ofctl("dump-flows", node) for node in self._lab.plan.switches)
        return sum(len(re.findall(r"cookie=0xdcb5(?!0{12})", dump)) for dump in dumps)

    def _check_loss(self, slice_: Document, result: IperfResult) -> None:
        passed = (
            result.loss_percent <= MAX_LOSS_PERCENT and result.mbps >= RATE_SHARE_RANGE[0] * slice_["bandwidth_mbps"]
        )
        lost = f"{result.lost_packets} of {result.packets} packets"
        self._record_check(passed, f"{slice_['id']} carried {result.mbps:.1f} Mbit/s and lost {lost}")


def _format_route(slice_: Document) -> str:
    return " > ".join(slice_["route"])


def _measure_wait(condition: Callable[[], bool]) -> float | None:
    start_time = time.monotonic()
    while not condition():
        if time.monotonic() - start_time > _WAIT_TIMEOUT_S:
            return None
        time.sleep(0.05)
    return time.monotonic() - start_time
