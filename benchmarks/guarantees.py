"""Slices' loss, delay and outages under floods and faults, on real Open vSwitch: `python -m benchmarks.guarantees`."""

from collections.abc import Callable, Iterator
from functools import partial

import click

from benchmarks import scenarios
from benchmarks.report import Row, print_table
from benchmarks.scenarios import OUTAGE_SLICE_MBPS, create_slice, delete_all_slices, measure_outage_ms, repair_link
from mininet_topos.lab import Lab
from ryu_dcbns.client import Client, build_slice_path

SECTIONS = ("loss", "delay", "outages", "changes", "monitoring")
NEIGHBOUR_TRAFFIC: dict[str, scenarios.Document] = {
    "four TCP flows": {"extra": ["--parallel", 4]},
    # Bursts of 500 datagrams take 150 ms to cross the link.
    "UDP bursts": {"udp_mbps": 30, "extra": ["--bitrate", "30M/500"]},
}


def _measure_loss_isolation() -> Iterator[Row]:
    with Lab(scenarios.build_bottleneck_network()) as lab:
        lab.wait_ready()
        for name, first_hop in (("first", True), ("transit", False)):
            loss_percent = scenarios.measure_loss_under_flood(lab, Client(lab.api_url), first_hop=first_hop, seconds=10)
            yield [f"Loss beside two floods, {name} hop", f"{loss_percent:.2f}%"]


def _measure_delay_isolation() -> Iterator[Row]:
    for name, options in NEIGHBOUR_TRAFFIC.items():
        with Lab(scenarios.build_bottleneck_network(40)) as lab:
            lab.wait_ready()
            rtt_ms = scenarios.measure_p99_rtt_ms(lab, Client(lab.api_url), seconds=10, **options)
            yield [f"p99 round trip beside a uRLLC neighbour, {name}", f"{rtt_ms:.1f} ms"]


def _measure_outages(lab: Lab, client: Client) -> Iterator[Row]:
    def measure_max_outage_ms(cut_link: Callable[[str], None], seconds: int, **fields: object) -> int:
        """Cut each link of the route in turn."""
        outages_ms, index, link_count = [], 0, 1
        while index < link_count:
            slice_ = create_slice(client, "h1", "h5", OUTAGE_SLICE_MBPS, **fields)
            link_count = len(slice_["route_links"])
            link = slice_["route_links"][min(index, link_count - 1)]
            outages_ms.append(measure_outage_ms(lab, slice_, partial(cut_link, link), seconds))
            if lab.controller.process.poll() is not None:
                lab.controller.start()
            repair_link(lab, link)
            delete_all_slices(client)
            index += 1
        return max(outages_ms)

    def kill_controller_and_cut(link: str) -> None:
        lab.controller.kill()
        lab.cut(link)

    for name, cut_link, seconds, protected in (
        ("Outage when a port goes down", lab.cut, 3, False),
        ("Outage when a link fails silently", partial(lab.cut, silent=True), 5, False),
        ("Outage of a protected slice", lab.cut, 3, True),
        ("The same, when a link fails silently", partial(lab.cut, silent=True), 3, True),
        ("The same, when a port goes down and the controller is dead", kill_controller_and_cut, 3, True),
    ):
        yield [name, f"{measure_max_outage_ms(cut_link, seconds, protected=protected)} ms"]


def _measure_changes(lab: Lab, client: Client) -> Iterator[Row]:
    def resize_slice() -> None:
        client.patch(build_slice_path(slice_["id"]), {"bandwidth_mbps": 14, "cpu": [40]})

    def restart_controller() -> None:
        lab.controller.restart()
        lab.wait_ready()

    for name, change, seconds in (
        ("a resize that moves the slice", resize_slice, 3),
        ("kill -9 and a restart", restart_controller, 10),
    ):
        slice_ = create_slice(client, "h1", "h5", OUTAGE_SLICE_MBPS)
        lost_count = measure_outage_ms(lab, slice_, change, seconds)
        delete_all_slices(client)
        yield [f"Packets lost to {name}", lost_count]


def _measure_monitoring(lab: Lab, client: Client, healthy_seconds: int) -> Iterator[Row]:
    for name, udp in (("TCP", False), ("UDP", True)):
        reported_mbps, received_mbps = scenarios.measure_reported_and_received_mbps(lab, client, udp=udp)
        yield [f"Reported rate relative to iperf3's, {name}", f"{reported_mbps / received_mbps - 1:+.1%}"]
    move_count = scenarios.count_moves_under_healthy_load(lab, client, healthy_seconds)
    yield [f"Moves in {healthy_seconds} s of healthy traffic at full rate", move_count]
    result = scenarios.measure_lossy_link_remediation(lab, client)
    duration = f"{result.duration_s:.1f} s" if result.is_link_blamed else "the link was not blamed"
    yield ["A link drops 5%: until it is blamed and the slice has moved", duration]
    yield ["Of the next 20 requests, those placed on that link", result.later_slices_on_link]


def _measure_sections(sections: tuple[str, ...], healthy_seconds: int) -> Iterator[Row]:
    if "loss" in sections:
        yield from _measure_loss_isolation()
    if "delay" in sections:
        yield from _measure_delay_isolation()
    if set(sections) <= {"loss", "delay"}:
        return
    with Lab("demo") as lab:
        lab.wait_ready()
        client = Client(lab.api_url)
        if "outages" in sections:
            yield from _measure_outages(lab, client)
        if "changes" in sections:
            yield from _measure_changes(lab, client)
        if "monitoring" in sections:
            yield from _measure_monitoring(lab, client, healthy_seconds)


@click.command()
@click.option("--only", "sections", multiple=True, type=click.Choice(SECTIONS), help="Measure only this section.")
@click.option("--healthy-seconds", default=30, show_default=True, help="The duration of the healthy traffic.")
def main(sections: tuple[str, ...], healthy_seconds: int) -> None:
    print_table(
        "Guarantees, on 20 switches", ["", "Measured"], _measure_sections(sections or SECTIONS, healthy_seconds)
    )


if __name__ == "__main__":
    main()
