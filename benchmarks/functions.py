"""Running functions on real Open vSwitch: start-up, CPU quotas, restarts and effect on neighbours."""

import json
import os
import select
import signal
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import click

from benchmarks.report import Row, print_table
from benchmarks.scenarios import create_slice, delete_all_slices, fetch_slice, wait_until
from mininet_topos.lab import Lab, ManagedController
from mininet_topos.streams import StreamScheduler
from mininet_topos.traffic import run_ping
from ryu_dcbns.client import Client, build_slice_path

CHAIN = ("firewall", "counter", "capture")
BUSY_FUNCTION = {"command": "while :; do :; done"}
# Longer than the delay before a deleted slice's functions are stopped, plus the time that takes.
_STOP_WAIT_S = 0.8


def measure_cpu_share(pid: int, seconds: float) -> float:
    """Return the cores that a single-threaded process uses, by the scheduler's own account."""

    def read_cpu_s() -> float:
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9

    cpu_s, start_time = read_cpu_s(), time.monotonic()
    time.sleep(seconds)
    return (read_cpu_s() - cpu_s) / (time.monotonic() - start_time)


def _measure_first_packet_s(lab: Lab, client: Client, names: Sequence[str]) -> float:
    """Time from the request until a datagram that was sent to the slice's address arrives."""
    with lab.create_udp_socket("h1") as sender, lab.create_udp_socket("h5") as receiver:
        receiver.bind(("", 0))
        start_time = time.monotonic()
        slice_ = create_slice(client, "h1", "h5", 5, functions=list(names), cpu=0.5)
        for _ in range(1000):
            sender.sendto(b"x", (slice_["address"], receiver.getsockname()[1]))
            if select.select([receiver], [], [], 0.005)[0]:
                return time.monotonic() - start_time
    raise TimeoutError("no datagram passed the chain")


def _measure_chain(lab: Lab, client: Client, repeat_count: int) -> Iterator[Row]:
    durations_s = []
    with StreamScheduler(lab) as scheduler:
        neighbour = create_slice(client, "h2", "h6", 11)
        stream = scheduler.start("h2", "h6", neighbour["address"], 10, time.monotonic() + 100)
        for _ in range(repeat_count):
            durations_s.append(_measure_first_packet_s(lab, client, CHAIN))
            client.delete(build_slice_path(client.get("/v1/slices")["slices"][-1]["id"]))
            time.sleep(_STOP_WAIT_S)
    summary = f"median {median(durations_s):.2f} s, at most {max(durations_s):.2f} s"
    yield [f"From the request to the first packet through {', '.join(CHAIN)}", summary]
    lost_count = stream.sent_count - stream.received_count
    yield ["Another slice's loss at 10 Mbit/s meanwhile", f"{lost_count} of {stream.sent_count} packets"]
    for names in (CHAIN[:0], CHAIN):
        delete_all_slices(client)
        slice_ = create_slice(client, "h1", "h5", 5, functions=list(names) or len(CHAIN), cpu=0.5)
        rtt_ms = run_ping(lab, "h1", slice_["address"], count=50, interval_s=0.03).median_ms
        yield [f"Median round trip with three {'running' if names else 'reserved'} functions", f"{rtt_ms:.2f} ms"]
    delete_all_slices(client)


def _measure_busy_function(client: Client) -> Iterator[Row]:
    slice_ = create_slice(client, "h1", "h5", 5, functions=["busy"], cpu=0.5)
    pid = wait_until(lambda: fetch_slice(client, slice_)["function_instances"][0]["pid"])
    yield ["CPU of a busy function with half a core, over 5 s", f"{measure_cpu_share(pid, 5):.1%}"]
    os.kill(pid, signal.SIGKILL)
    start_time = time.monotonic()
    for label, is_violated in (("reads violated", True), ("has restarted", False)):
        wait_until(
            lambda expected=is_violated: (fetch_slice(client, slice_)["promise"]["status"] == "violated") == expected,  # type: ignore[misc]
            poll_interval_s=0.002,
        )
        yield [f"From killing the function until it {label}", f"{1000 * (time.monotonic() - start_time):.0f} ms"]
    delete_all_slices(client)


@click.command()
@click.option("--repeat", "repeat_count", default=10, show_default=True, help="How often the chain is created.")
def main(repeat_count: int) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as catalog:
        json.dump({"functions": {"busy": BUSY_FUNCTION}}, catalog)
        catalog.flush()
        with Lab("demo", ManagedController({"DCBNS_FUNCTIONS": catalog.name})) as lab:
            lab.wait_ready()
            client = Client(lab.api_url)
            rows = [*_measure_chain(lab, client, repeat_count), *_measure_busy_function(client)]
    print_table("Running functions, on 20 switches", ["What", "Measured"], rows)


if __name__ == "__main__":
    main()
