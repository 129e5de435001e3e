"""`python -m benchmarks.standby`: takeover after `kill -9` of the leader under load, and drains."""

import contextlib
import itertools
import random
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import median

import click

from benchmarks.report import print_table
from benchmarks.scenarios import create_slice, wait_until
from mininet_topos.controller import ControllerProcess
from mininet_topos.lab import Lab
from ryu_dcbns.client import ApiError, Client
from ryu_dcbns.model.errors import DcbnsError, UnavailableError

HOST_PAIRS = [("h1", "h2"), ("h3", "h6"), ("h4", "h5"), ("h2", "h6")]
SEND_INTERVAL_S, LATE_PACKET_TIMEOUT_S = 0.002, 2.0
LOAD_CLIENT_COUNT, LOAD_PAUSE_S = 2, 0.005
BATCH_SIZE = 500
START_TIMEOUT_S = 100


@dataclass
class PacketCounts:
    sent: int = 0
    received: int = 0


@dataclass
class Acknowledgements:
    """The slices whose last request was answered."""

    created_ids: set[str] = field(default_factory=set)
    deleted_ids: set[str] = field(default_factory=set)
    rejections: list[str] = field(default_factory=list)

    def count_lost_changes(self, client: Client) -> int:
        listed_ids = {slice_["id"] for slice_ in client.get("/v1/slices")["slices"]}
        return len(self.created_ids - listed_ids) + len(self.deleted_ids & listed_ids)


def build_request(index: int) -> dict[str, object]:
    source, destination = HOST_PAIRS[index % len(HOST_PAIRS)]
    return {"type": "mmtc", "source": source, "destination": destination, "bandwidth_mbps": 0.01, "direct": False}


@contextlib.contextmanager
def repeat_in_threads(step: Callable[[], None], thread_count: int = 1) -> Iterator[None]:
    is_stopped = threading.Event()

    def run_loop() -> None:
        while not is_stopped.is_set():
            step()

    threads = [threading.Thread(target=run_loop) for _ in range(thread_count)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        is_stopped.set()
        for thread in threads:
            thread.join()


@contextlib.contextmanager
def send_packets(lab: Lab, source: str, destination: str, address: str) -> Iterator[PacketCounts]:
    """Send datagrams both ways through the slice at `address` while the block runs."""
    counts = PacketCounts()
    with lab.create_udp_socket(source) as first, lab.create_udp_socket(destination) as second:
        first.bind(("", 0))
        port = first.getsockname()[1]
        second.bind(("", port))

        def receive_packets() -> bool:
            for end in (first, second):
                with contextlib.suppress(BlockingIOError):
                    while end.recv(1, socket.MSG_DONTWAIT):
                        counts.received += 1
            return counts.received >= counts.sent

        def exchange_packets() -> None:
            for end in (first, second):
                counts.sent += end.sendto(b"x", (address, port))
            time.sleep(SEND_INTERVAL_S)
            receive_packets()

        with repeat_in_threads(exchange_packets):
            yield counts
        deadline = time.monotonic() + LATE_PACKET_TIMEOUT_S
        while not receive_packets() and time.monotonic() < deadline:
            time.sleep(SEND_INTERVAL_S)


@contextlib.contextmanager
def generate_load(lab: Lab) -> Iterator[Acknowledgements]:
    """Create slices, and delete all but one in ten, while the block runs."""
    acknowledged, indices, local = Acknowledgements(), itertools.count(), threading.local()

    def create_and_delete() -> None:
        client = local.client = getattr(local, "client", None) or Client(lab.api_url)
        try:
            slice_id = client.post("/v1/slices", build_request(index := next(indices)))["id"]
            if index % 10:
                client.delete(f"/v1/slices/{slice_id}")
            (acknowledged.deleted_ids if index % 10 else acknowledged.created_ids).add(slice_id)
        except ApiError as error:
            acknowledged.rejections.append(str(error))
        except UnavailableError:
            pass  # The connection broke, so either outcome is valid.
        time.sleep(LOAD_PAUSE_S)

    with repeat_in_threads(create_and_delete, LOAD_CLIENT_COUNT):
        yield acknowledged


def connect_to(controller: ControllerProcess) -> Client:
    return Client(f"http://127.0.0.1:{controller.api_port}")


def get_health(controller: ControllerProcess) -> dict[str, object]:
    with contextlib.suppress(DcbnsError):
        return dict(connect_to(controller).get("/healthz"))
    return {}


def wait_for_pair(lab: Lab) -> tuple[ControllerProcess, ControllerProcess]:
    """Return the leader and the standby, once the standby has every switch and has read the store."""

    def find_pair() -> tuple[ControllerProcess, ControllerProcess] | None:
        for leader, standby in itertools.permutations(lab.controllers):
            first, second = get_health(leader), get_health(standby)
            is_warm = second.get("is_following") and second.get("switches") == first.get("switches")
            if first.get("role") == "leader" and second.get("role") == "standby" and is_warm:
                return leader, standby
        return None

    return wait_until(find_pair, START_TIMEOUT_S)


def measure_takeover_s(lab: Lab, leader: ControllerProcess) -> float:
    """Return the time from the signal until a new slice is confirmed. A rejection meanwhile is an error."""
    client, started_at = Client(lab.api_url), time.monotonic()
    leader.process.send_signal(signal.SIGKILL)
    while True:
        try:
            slice_id = client.post("/v1/slices", build_request(0))["id"]
            break
        except UnavailableError:
            if time.monotonic() - started_at > START_TIMEOUT_S:
                raise
    elapsed_s = time.monotonic() - started_at
    leader.process.wait()
    client.delete(f"/v1/slices/{slice_id}")
    return elapsed_s


def measure_drain(lab: Lab, client: Client) -> PacketCounts:
    """Drain a link of a slice under traffic, undrain it, and wait for the slice to return."""
    slice_ = create_slice(client, "h1", "h6", 2, direct=False)
    path, link = f"/v1/slices/{slice_['id']}", slice_["route_links"][len(slice_["route_links"]) // 2]
    with send_packets(lab, "h1", "h6", slice_["address"]) as counts:
        time.sleep(0.3)
        assert slice_["id"] in client.patch(f"/v1/links/{link}", {"drained": True})["moved"]
        assert link not in client.get(path)["route_links"]
        time.sleep(0.5)
        client.patch(f"/v1/links/{link}", {"drained": False})
        wait_until(lambda: client.get(path)["moves"] == 2 or None, START_TIMEOUT_S)
        time.sleep(0.5)
    client.delete(path)
    return counts


@click.command()
@click.option("--kills", "kill_count", default=20, show_default=True)
@click.option("--slices", "slice_count", default=1000, show_default=True, help="Installed before the first kill.")
@click.option("--drain/--no-drain", default=True, help="Also measure a drain and a return.")
def main(kill_count: int, slice_count: int, drain: bool) -> None:
    rng, takeovers_s = random.Random(0), []
    with Lab("demo", standby=True) as lab:
        lab.wait_ready()
        client = Client(lab.api_url)
        if drain:
            counts = measure_drain(lab, client)
            print(f"A drain and a return: {counts.sent - counts.received} of {counts.sent} packets lost", flush=True)
        for indices in itertools.batched(range(slice_count), BATCH_SIZE, strict=False):
            results = client.post("/v1/batches", {"requests": list(map(build_request, indices))})["results"]
            assert all(result["status"] == 201 for result in results)
        address = create_slice(client, "h1", "h6", 2, direct=False)["address"]
        lost_count, change_count, rejections = 0, 0, []
        with send_packets(lab, "h1", "h6", address) as counts:
            for _ in range(kill_count):
                leader, _ = wait_for_pair(lab)
                with generate_load(lab) as acknowledged:
                    time.sleep(rng.uniform(0.2, 0.7))
                    takeovers_s.append(measure_takeover_s(lab, leader))
                leader.start()
                lost_count += acknowledged.count_lost_changes(client)
                change_count += len(acknowledged.created_ids) + len(acknowledged.deleted_ids)
                rejections += acknowledged.rejections
        slices = client.get("/v1/slices")["slices"]
        rows = [
            ("Takeover, median", f"{median(takeovers_s):.3f} s"),
            ("Takeover, range", f"{min(takeovers_s):.3f} to {max(takeovers_s):.3f} s"),
            ("Acknowledged slices and deletions lost", f"{lost_count} of {change_count}"),
            ("Packets lost", f"{counts.sent - counts.received} of {counts.sent}"),
            ("Requests answered with an error", "; ".join([str(len(rejections)), *sorted(set(rejections))[:3]])),
            ("Slices at the end", len(slices)),
            ("Slices moved or degraded", sum(bool(each["moves"]) or each["state"] != "active" for each in slices)),
        ]
        print_table(f"{kill_count} kills of the leader, from {slice_count} slices", ("Measure", "Result"), rows)


if __name__ == "__main__":
    main()
