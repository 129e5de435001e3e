"""Statistical slices overbook a real link, and then all send at their full rate beside a hard slice."""

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import click

from benchmarks.bare_machine import PLAIN_SCRIPT, MininetPrompt, create_bare_machine, start_controller, wait_for_links
from benchmarks.report import print_table
from benchmarks.scenarios import (
    BOTTLENECK_MBPS,
    Document,
    build_bottleneck_network,
    create_slice,
    delete_all_slices,
    fetch_slice,
    wait_until,
)
from mininet_topos.lab import Lab
from mininet_topos.traffic import IperfSession, ProcessLauncher, compute_payload_mbps
from ryu_dcbns.client import ApiError, Client

AVAILABILITY = 0.99
SLICE_MBPS, HARD_MBPS, USED_SHARE = 1.0, 2.0, 1 / 3
_LEARNING_S = 8
_MAX_TRAFFIC_S = 120
# Sends 1,000-byte frames to each address at the given rate. The sink keeps the receiver from answering with ICMP.
_SENDER = """
import socket, sys, time
seconds, mbps, *addresses = sys.argv[1:]
sender, started_at, count = socket.socket(type=socket.SOCK_DGRAM), time.monotonic(), 0
while (elapsed_s := time.monotonic() - started_at) < float(seconds):
    while count < elapsed_s * float(mbps) * 125 * len(addresses):
        sender.sendto(bytes(954), (addresses[count % len(addresses)], 9))
        count += 1
    time.sleep(0.002)
"""
_SINK = """
import socket, sys, time
sink = socket.socket(type=socket.SOCK_DGRAM)
sink.bind(("", 9))
time.sleep(float(sys.argv[1]))
"""


class OverbookingResult(NamedTuple):
    # The statistical slices' full rates, over the link's capacity.
    booking_ratio: float
    min_achieved_availability: float
    # After all have jumped to their full rate.
    violated_share: float
    hard_loss_percent: float
    hard_status: str


def measure_overbooking(hosts: ProcessLauncher, client: Client, *, seconds: int) -> OverbookingResult:
    """The hosts are those of `build_bottleneck_network`. Each of the two phases lasts `seconds`."""
    with ExitStack() as cleanup:

        def start_script(host: str, script: str, *arguments: object) -> None:
            process = hosts.popen(host, [sys.executable, "-c", script, _MAX_TRAFFIC_S, *map(str, arguments)])
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)

        def add_traffic(slices: Sequence[Document], share: float) -> None:
            start_script("h2", _SENDER, share * SLICE_MBPS, *(slice_["address"] for slice_ in slices))

        cleanup.callback(delete_all_slices, client)
        start_script("h8", _SINK)
        hard_slice = create_slice(client, "h1", "h7", HARD_MBPS, type="mmtc")
        slices = _create_until_rejected(client)
        add_traffic(slices, USED_SHARE)
        time.sleep(_LEARNING_S)
        later_slices = _create_until_rejected(client)
        if later_slices:
            add_traffic(later_slices, USED_SHARE)
            slices += later_slices
        wait_until(lambda: fetch_slice(client, slices[-1])["achieved_availability"] is not None)
        time.sleep(seconds)
        availability = min(fetch_slice(client, slice_)["achieved_availability"] for slice_ in slices)

        hard_mbps = compute_payload_mbps(0.99 * HARD_MBPS)
        session = IperfSession(hosts, "h1", "h7", hard_slice["address"], udp_mbps=hard_mbps, seconds=seconds + 1)
        cleanup.callback(session.stop)
        add_traffic(slices, 1 - USED_SHARE)
        time.sleep(seconds)
        statuses = [fetch_slice(client, slice_)["promise"]["status"] for slice_ in (hard_slice, *slices)]
        return OverbookingResult(
            len(slices) * SLICE_MBPS / BOTTLENECK_MBPS,
            availability,
            statuses[1:].count("violated") / len(slices),
            session.result().loss_percent,
            statuses[0],
        )


def _create_until_rejected(client: Client) -> list[Document]:
    """They are uRLLC, whose queue has priority over the hard mMTC slice's, so that only the meters protect that."""
    slices, fields = [], {"type": "urllc", "availability": AVAILABILITY, "tenant": "acme", "direct": False}
    for _ in range(200):
        try:
            slices.append(create_slice(client, "h2", "h8", SLICE_MBPS, **fields))
        except ApiError as error:
            if error.status != 409:
                raise
            break
    return slices


@click.command()
@click.option("--seconds", default=15, show_default=True, help="The duration of each phase.")
def main(seconds: int) -> None:
    results = {}
    with Lab(build_bottleneck_network()) as lab:
        lab.wait_ready()
        results["The lab's, with queues"] = measure_overbooking(lab, Client(lab.api_url), seconds=seconds)
    with create_bare_machine() as machine:
        client = start_controller(machine, DCBNS_NETWORK=str(PLAIN_SCRIPT))
        mininet = MininetPrompt(machine)
        wait_for_links(client, 4)
        results["Plain TCLink"] = measure_overbooking(mininet, client, seconds=seconds)
    print_table(
        f"Statistical slices on a {BOTTLENECK_MBPS} Mbit/s link at a third of their rate, and then at their full rate",
        ["Link", "Booked", "Lowest availability", "Then violated", "Hard slice's loss", "Hard slice's status"],
        (
            [name, f"{ratio:.1f}x", f"{availability:.3f}", f"{violated:.0%}", f"{loss:.2f}%", status]
            for name, (ratio, availability, violated, loss, status) in results.items()
        ),
    )


if __name__ == "__main__":
    main()
