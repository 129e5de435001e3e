"""Rates, isolation, outages and set-up of every kind of slice, on real Open vSwitch.

`python -m benchmarks.slice_networks`
"""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median

import click

from benchmarks import slice_kinds
from benchmarks.frame_sockets import Flow, FrameSockets
from benchmarks.report import Row, format_ratio, print_table
from benchmarks.scenarios import (
    Document,
    create_slice,
    delete_all_slices,
    fetch_history,
    fetch_slice,
    repair_link,
    wait_until,
)
from benchmarks.slice_kinds import FLOOD_RECEIVERS, FLOOD_SENDERS, LINK_MBPS, SWITCH_COUNT, Case, Delivery
from mininet_topos.lab import Lab
from mininet_topos.traffic import IperfSession, compute_payload_mbps
from ryu_dcbns.client import Client, build_slice_path
from ryu_dcbns.openflow.protocol.ownership import COOKIE

SECTIONS = ("traffic", "set-up")
# Of a slice's rate. A meter also counts the VLAN tag.
FULL_LOAD, OVERLOAD = 0.97, 2.0
NEIGHBOUR_MBPS, FLOOD_MBPS = 6, 3 * LINK_MBPS
# Twice the time that an overload takes to empty a meter's bucket.
WARM_UP_S = 0.7
FAR_LINK, CUT_LINK = "s6-s7", "s2-s3"
SET_UP_REPEATS = 100
SITE_COUNTS = (3, 4, 6, 8)


class TrafficRun:
    """Sends the frames of all cases at once, and counts those that arrive where they should not."""

    def __init__(self, sockets: FrameSockets, cases: Sequence[Case], foreign_cases: Sequence[Case]) -> None:
        self._sockets, self.cases, self._foreign_cases = sockets, cases, foreign_cases
        self.leaks: Counter[tuple[str, Delivery]] = Counter()
        self.sent_count = 0

    def measure_rates_mbps(self, seconds: float) -> list[float]:
        """Return the rate that arrives while each case sends `OVERLOAD` times its own."""
        self._send_frames(OVERLOAD, WARM_UP_S)
        _, received = self._send_frames(OVERLOAD, seconds)
        self._count_deliveries(self._sockets.drain_frames())
        return [8e-6 * len(case.frame) * self._get_count(case, received) / seconds for case in self.cases]

    def count_lost_frames(self, seconds: float, event: Callable[[], object] = lambda: None) -> list[tuple[int, int]]:
        """Return the lost and the sent frames of each case at `FULL_LOAD`. `event` runs after half a second."""
        timer = threading.Timer(0.5, event)
        timer.start()
        sent_counts, received = self._send_frames(FULL_LOAD, seconds)
        timer.join()
        received += self._count_deliveries(self._sockets.drain_frames())
        return [
            (sent - self._get_count(case, received), sent) for case, sent in zip(self.cases, sent_counts, strict=False)
        ]

    def _send_frames(self, load: float, seconds: float) -> tuple[list[int], Counter[tuple[str, Delivery]]]:
        flows = [Flow(case.sender, case.frame, load * case.mbps) for case in self.cases]
        flows += [Flow(case.sender, case.frame, case.mbps / 50) for case in self._foreign_cases]
        sent_counts, received = self._sockets.send_flows(flows, seconds)
        self.sent_count += sum(sent_counts)
        return sent_counts, self._count_deliveries(received)

    def _count_deliveries(self, frames: Counter[tuple[str, bytes]]) -> Counter[tuple[str, Delivery]]:
        received: Counter[tuple[str, Delivery]] = Counter()
        for (host, frame), count in frames.items():
            received[slice_kinds.get_case_name(frame), Delivery(host, slice_kinds.get_vlan_id(frame))] += count
        expected = {(case.name, delivery) for case in self.cases for delivery in case.deliveries}
        self.leaks.update({key: count for key, count in received.items() if key not in expected})
        return received

    @staticmethod
    def _get_count(case: Case, received: Counter[tuple[str, Delivery]]) -> int:
        return min(received[case.name, delivery] for delivery in case.deliveries)


@contextlib.contextmanager
def _flood_link(lab: Lab, client: Client) -> Iterator[None]:
    """Send `FLOOD_MBPS` from s1 to s3 as best effort, and as much again into a uRLLC slice."""
    neighbour = create_slice(client, FLOOD_SENDERS[0], FLOOD_RECEIVERS[0], NEIGHBOUR_MBPS, type="urllc")
    addresses = neighbour["address"], lab.get_host(FLOOD_RECEIVERS[1]).ip
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(client.delete, build_slice_path(neighbour["id"]))
        for sender, receiver, address in zip(FLOOD_SENDERS, FLOOD_RECEIVERS, addresses, strict=True):
            session = IperfSession(
                lab, sender, receiver, address, udp_mbps=compute_payload_mbps(FLOOD_MBPS), seconds=60
            )
            cleanup.callback(session.stop)
        yield
        if (policed_mbps := fetch_slice(client, neighbour)["promise"]["forward"]["over_rate_mbps"]) < LINK_MBPS:
            raise RuntimeError(f"the flood was too slow: {policed_mbps} Mbit/s policed")


def _measure_traffic(lab: Lab, client: Client) -> None:
    def restart_controller() -> None:
        lab.controller.restart()
        lab.wait_ready()

    def list_statuses() -> list[str]:
        """Return, for each case, every status that its slice has had since it was first met or violated."""
        histories = ([sample["promise"]["status"] for sample in fetch_history(client, each)] for each in slices)
        return [", ".join(sorted(set(history))) for history in histories]

    cases, slices = list(slice_kinds.iterate_carried_cases(lab)), list[Document]()
    # With the far side of the ring down, every slice and both floods share the links from s1 to s3.
    lab.cut(FAR_LINK)
    wait_until(lambda: client.get("/v1/network")["down_edges"])
    for case in cases:
        slices.append(client.post("/v1/slices", case.request) if case.request else slices[-1])
    hosts = [host for host in lab.plan.hosts if host not in (*FLOOD_SENDERS, *FLOOD_RECEIVERS)]
    with contextlib.closing(FrameSockets(lab, hosts)) as sockets:
        run = TrafficRun(sockets, cases, list(slice_kinds.iterate_foreign_cases(lab)))
        rates_mbps = run.measure_rates_mbps(3)
        with _flood_link(lab, client):
            flood_losses, statuses = run.count_lost_frames(8), list_statuses()
        repair_link(lab, FAR_LINK)
        crash_losses = run.count_lost_frames(12, restart_controller)
        if not all(fetch_slice(client, slice_)["moves"] == 0 for slice_ in slices):
            raise RuntimeError(f"a slice moved although no link failed, so it may not cross {CUT_LINK}")
        cut_losses = run.count_lost_frames(2, partial(lab.cut, CUT_LINK))
    repair_link(lab, CUT_LINK)
    delete_all_slices(client)
    print_table(
        f"Every kind of slice at once, on a ring of {SWITCH_COUNT} switches",
        ["Slice", "Rate, of the requested", "Loss beside floods", "SLA status", "Lost to kill -9", "Outage on a cut"],
        (
            [
                case.name,
                f"{mbps / case.mbps:.1%}",
                f"{flood[0] / flood[1]:.2%}",
                status,
                f"{crash[0]} of {crash[1]}",
                f"{2000 * cut[0] / cut[1]:.0f} ms",
            ]
            for case, mbps, flood, status, crash, cut in zip(
                cases, rates_mbps, flood_losses, statuses, crash_losses, cut_losses, strict=True
            )
        ),
    )
    print(f"\nFrames that reached another slice, host or VLAN: {run.leaks.total()} of {run.sent_count} sent")
    for (name, delivery), count in run.leaks.items():
        print(f"- {name}: {count} at {delivery}")


def _time_creation_ms(client: Client, request: Document) -> float:
    started_at = time.perf_counter()
    slice_ = client.post("/v1/slices", {"type": "embb", "bandwidth_mbps": 1} | request)
    duration_ms = 1000 * (time.perf_counter() - started_at)
    client.delete(build_slice_path(slice_["id"]))
    return duration_ms


def _count_max_slice_rules(lab: Lab, client: Client, endpoints: Sequence[object]) -> int:
    """Return the most rules that one any-to-any slice adds to any switch."""

    def count_rules() -> list[int]:
        return [lab.run_ofctl("dump-flows", node).count(f"cookie={COOKIE >> 48:#x}") for node in lab.plan.switches]

    slice_ = client.post("/v1/slices", {"type": "embb", "bandwidth_mbps": 1, "endpoints": endpoints})
    installed_counts = count_rules()
    client.delete(build_slice_path(slice_["id"]))
    return max(installed - left for installed, left in zip(installed_counts, count_rules(), strict=True))


def _measure_set_up(lab: Lab, client: Client) -> Iterator[Row]:
    sites = [f"c{number}" for number in range(1, SWITCH_COUNT + 1)]
    requests = {"source": "c1", "destination": "c5"}, {"endpoints": sites[:5]}
    durations_ms = [[_time_creation_ms(client, request) for request in requests] for _ in range(SET_UP_REPEATS)]
    pair_ms, five_site_ms = map(median, zip(*durations_ms, strict=True))
    yield ["Two hosts, five switches apart: median until confirmed", f"{pair_ms:.1f} ms"]
    yield ["Five sites on those switches", f"{five_site_ms:.1f} ms, {format_ratio(five_site_ms, pair_ms)}"]
    ports = [lab.get_host(site).port for site in sites]
    vlans = [{"node": port.node, "port": port.number, "vlan": 10} for port in ports]
    for name, endpoints in (("hosts", sites), ("VLANs", vlans)):
        counts = [_count_max_slice_rules(lab, client, endpoints[:count]) for count in SITE_COUNTS]
        yield [f"Most rules on a switch, for {', '.join(map(str, SITE_COUNTS))} {name}", ", ".join(map(str, counts))]


@click.command()
@click.option("--only", "sections", multiple=True, type=click.Choice(SECTIONS), help="Measure only this section.")
def main(sections: tuple[str, ...]) -> None:
    with Lab(slice_kinds.build_ring_network()) as lab:
        lab.wait_ready()
        client = Client(lab.api_url)
        if "traffic" in (sections or SECTIONS):
            _measure_traffic(lab, client)
        if "set-up" in (sections or SECTIONS):
            print_table("Set-up", ["", "Measured"], _measure_set_up(lab, client))


if __name__ == "__main__":
    main()
