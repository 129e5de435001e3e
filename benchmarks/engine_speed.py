"""The engine's time and memory: for a slice without functions, and as the network grows."""

import gc
import tracemalloc
from functools import partial
from random import Random
from statistics import median
from time import perf_counter

import click

from benchmarks.report import Row, format_ratio, print_table
from benchmarks.timing import measure_ms
from ryu_dcbns.agent.engine import Engine
from ryu_dcbns.formats.generators import generate_network, generate_workload
from ryu_dcbns.model.decision import Demand, Outcome
from ryu_dcbns.model.ledger import Ledger
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.spec import DESTINATION, SOURCE, compile_request
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.simulation.simulator import Simulator

_LINK_FAILURE_COUNT = 15


def _build_admitted_demand(request: SliceRequest) -> Demand:
    endpoints = compile_request(request).endpoints
    return Demand(request, endpoints.get(SOURCE), endpoints.get(DESTINATION), is_admitted=True)


def measure_connection_row(node_count: int, request_count: int) -> Row:
    ledger, engine, random = Ledger(Topology(generate_network("mixed", node_count))), Engine(), Random(0)
    decide_times_ms, observe_times_ms = [], []
    for now in range(request_count):
        source, destination = random.sample(ledger.topology.node_ids[: node_count // 5], 2)
        request = SliceRequest(type="embb", source=source, destination=destination, bandwidth_mbps=1)
        started_at = perf_counter()
        placement = engine.decide(ledger, Demand(request, source, destination), now).placement
        decide_times_ms.append(1000 * (perf_counter() - started_at))
        assert placement
        observe_times_ms.append(measure_ms(partial(engine.record_outcome, Outcome(request, placement, False), now)))
    return [node_count, f"{median(decide_times_ms):.3f}", f"{median(observe_times_ms):.4f}"]


def measure_at_size(kind: str, node_count: int) -> dict[str, float]:
    """Decisions are timed over the last third of the trace, when the network has filled."""
    network, requests = generate_workload(kind, node_count, 3 * node_count if kind == "mixed" else 300, seed=1)
    simulator = Simulator(network, requests, learning=False)
    while not simulator.done:
        simulator.step()
    engine, ledger = simulator.engine, simulator.ledger
    demands = [_build_admitted_demand(request) for request in requests[:_LINK_FAILURE_COUNT]]

    def reroute_demand(changed_network: Network, demand: Demand) -> None:
        ledger.set_topology(Topology(changed_network))
        engine.decide(ledger, demand, 0)

    reroute_times_ms, refresh_times_ms = [], []
    gc.freeze()
    for failed_count, demand in enumerate(demands, 1):
        reroute_times_ms.append(
            measure_ms(
                partial(reroute_demand, Network(nodes=network.nodes, edges=network.edges[:-failed_count]), demand)
            )
        )
        step_times_ms, is_done = [], False
        while not is_done:
            started_at, is_done = perf_counter(), engine.refresh_centrality(ledger)
            step_times_ms.append(1000 * (perf_counter() - started_at))
        refresh_times_ms.append(step_times_ms)
    return {
        "decision, ms": median(record.decision_ms for record in simulator.records[-len(requests) // 3 :]),
        "topology update, total, ms": median(reroute_times_ms) + median(map(sum, refresh_times_ms)),
        "topology update and first reroute, ms": median(reroute_times_ms),
        "centrality refresh, all steps, ms": median(map(sum, refresh_times_ms)),
        "centrality refresh, longest step, ms": median(map(max, refresh_times_ms)),
        "peak memory of topology, ledger and engine, MB": measure_peak_mb(network, requests[:100]),
    }


def measure_peak_mb(network: Network, requests: list[SliceRequest]) -> float:
    tracemalloc.start()
    simulator = Simulator(network, requests)
    while not simulator.done:
        simulator.step()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 1e6


@click.command()
@click.option("--nodes", "node_counts", type=(int, int), default=(400, 4000), help="The two network sizes to compare.")
@click.option("--requests", "request_count", default=2000, show_default=True, help="Slices without functions.")
def main(node_counts: tuple[int, int], request_count: int) -> None:
    Engine().warm_up()
    connection_rows = (measure_connection_row(node_count, request_count) for node_count in (20, 100, 400))
    print_table("A slice without functions, median ms", ["nodes", "decide", "observe"], connection_rows)
    rows = []
    for kind in ("mixed", "paper"):
        small, large = (measure_at_size(kind, node_count) for node_count in node_counts)
        for name in small:
            rows.append(
                [kind, name, f"{small[name]:.2f}", f"{large[name]:.2f}", format_ratio(large[name], small[name])]
            )
    header = ["workload", "median", *(f"{node_count:,} nodes" for node_count in node_counts), "growth"]
    print_table("Growth with network size", header, rows)


if __name__ == "__main__":
    main()
