"""The decision time with a calendar full of future bookings, against an empty one."""

import gc
from collections.abc import Iterator
from random import Random
from statistics import median
from time import perf_counter

import click

from benchmarks.report import Row, format_ratio, print_table
from ryu_dcbns.agent.engine import Engine
from ryu_dcbns.formats.generators import generate_workload
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.simulation.driver import SimulatedController
from ryu_dcbns.slicing.events import CreateSlices, DeleteSlice

_NOW, _HOUR_S = 1_800_000_000, 3600
_STANDING_SLICE_COUNT = 20
_HORIZON_S = 30 * 24 * _HOUR_S
# The fields that each kind of timed request has in place of the workload's own.
_CASES: dict[str, dict[str, float | None]] = {
    "starts now, for an hour": {"lifetime_s": _HOUR_S},
    "starts now, with no end": {"lifetime_s": None},
    "a booking of an hour": {"lifetime_s": _HOUR_S, "start_at": _NOW + _HORIZON_S / 2},
}


def create_controller(network: Network) -> SimulatedController:
    controller = SimulatedController(network, engine := Engine(learning=False), _NOW, lambda effect: None)
    while not engine.refresh_centrality(controller.manager.ledger):
        pass
    return controller


def time_decision(controller: SimulatedController, slice_ids: list[str], request: SliceRequest) -> tuple[float, bool]:
    """Return the milliseconds until the transaction is handed to the driver, and whether it was admitted."""
    reply = controller.dispatch_event(CreateSlices([request], diagnose=False))
    decision_ms = 1000 * controller.handling_time_s
    assert reply
    # Slices stay for a while, so that each decision also pays for indexing one arrival and one departure.
    slice_ids += [plan.slice.id for plan in reply.plans]
    if len(slice_ids) > _STANDING_SLICE_COUNT:
        controller.dispatch_event(DeleteSlice(slice_ids.pop(0)))
    return decision_ms, reply.error is None


def measure_rows(node_count: int, booking_count: int, request_count: int) -> Iterator[Row]:
    network, workload = generate_workload("mixed", node_count, 2 * booking_count, seed=1)
    documents = [request.model_dump(exclude={"id", "arrival_s"}) | {"direct": False} for request in workload]
    empty, full, random = create_controller(network), create_controller(network), Random(0)
    started_at = perf_counter()
    while len(full.manager.table.bookings) < booking_count:
        window = {"start_at": _NOW + random.randrange(60, _HORIZON_S), "lifetime_s": random.randint(600, 2 * _HOUR_S)}
        full.dispatch_event(CreateSlices([SliceRequest.parse(documents.pop() | window)], diagnose=False))
    print(f"{booking_count:,} bookings on {node_count} nodes took {perf_counter() - started_at:.1f} s")
    gc.freeze()
    empty_ids, full_ids = list[str](), list[str]()
    for name, fields in _CASES.items():
        pairs = []
        for document in documents[:request_count]:
            # The baseline is the same request for now, which is the cheapest decision there is.
            baseline = time_decision(empty, empty_ids, SliceRequest.parse(document | fields | {"start_at": None}))
            pairs.append((baseline, time_decision(full, full_ids, SliceRequest.parse(document | fields))))
        # A rejection can be quicker than an admission, so only requests that both admit are compared.
        admitted = [(before[0], after[0]) for before, after in pairs if before[1] and after[1]]
        empty_ms, full_ms = map(median, zip(*admitted, strict=True))
        yield node_count, name, len(admitted), f"{empty_ms:.3f}", f"{full_ms:.3f}", format_ratio(full_ms, empty_ms, 2)


@click.command()
@click.option("--nodes", "node_counts", multiple=True, default=(100, 400), show_default=True)
@click.option("--bookings", "booking_count", default=10_000, show_default=True, help="Spread over 30 days.")
@click.option("--requests", "request_count", default=500, show_default=True, help="Timed for each row.")
def main(node_counts: tuple[int, ...], booking_count: int, request_count: int) -> None:
    Engine().warm_up()
    rows = [row for count in node_counts for row in measure_rows(count, booking_count, request_count)]
    header = ["nodes", "request", "admitted", "no bookings, ms", f"{booking_count:,} bookings, ms", "ratio"]
    print_table("Median decision time", header, rows)


if __name__ == "__main__":
    main()
