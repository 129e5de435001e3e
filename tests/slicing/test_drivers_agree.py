"""Seeded random histories give the same decisions in the simulator's driver and in the controller's.

The controller runs on fake switches with real traffic. The simulator has no packets, so it is given the
controller's SLA readings, at the same times.
"""

import random
from dataclasses import replace

import eventlet
import networkx as nx
import pytest

from ryu_dcbns.agent.engine import Engine
from ryu_dcbns.agent.policy import Policy
from ryu_dcbns.model.errors import DcbnsError
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.simulation.driver import SimulatedController, build_snapshot
from ryu_dcbns.simulation.simulator import simulate
from ryu_dcbns.slicing import events
from tests.support.invariants import check_reservations
from tests.support.random_requests import RequestGenerator

STEP_COUNT = 120
TICK_S = 0.25


class BlockingPolicy(Policy):
    def choose(self, offer):
        for _ in range(5):
            eventlet.sleep(0)
        return None if offer.request.bandwidth_mbps < 3 else min(offer.candidates, key=lambda each: each.rtt_ms)


def build_harness(make_harness, rng, policy):
    graph = nx.connected_watts_strogatz_graph(6, 4, 0.5, seed=rng.randrange(1000))
    edges = rng.sample(sorted(nx.relabel_nodes(graph, dict(enumerate("abcdef"))).edges), 9)
    links = " ".join(f"{one}-{other}:{rng.choice([30, 50, 100])}" for one, other in edges)
    return make_harness(links, hosts="abc", servers="cef", policy=policy)


def generate_request(rng, name):
    destination = rng.choice([None, "hc", "se", "f"])
    fields = {
        "id": name,
        "type": rng.randint(1, 3),
        "source": rng.choice(["ha", "b", "sc"]),
        "destination": destination,
        "cpu": [rng.randint(0, 4) for _ in range(rng.randint(destination is None, 2))],
        "bandwidth_mbps": round(rng.uniform(1, 40), 1),
        "max_rtt_ms": rng.choice([None, 6, 12]),
        "lifetime_s": rng.choice([None, rng.randint(2, 60)]),
        "direct": rng.random() < 0.3,
        "priority": rng.randint(0, 2),
        "preempt": rng.random() < 0.3,
        "protected": rng.random() < 0.25,
    }
    return SliceRequest.parse(fields)


def summarize_slices(manager):
    return [
        (
            each.id,
            each.state,
            each.embedding,
            [host.name for host in each.hosts.values()],
            each.moves,
            each.excluded_links,
        )
        for each in manager.table.list_slices()
    ]


class History:
    """Applies each step to both drivers."""

    def __init__(self, make_harness, monkeypatch, seed, policy):
        self.rng = random.Random(seed)
        self.harness = harness = build_harness(make_harness, self.rng, policy)
        harness.now = 1024.0
        self.simulated = SimulatedController(harness.physical_network, Engine(policy), harness.now, lambda effect: None)
        self.down_links, self.readings = set(), []
        harness.replace_function_daemon(monkeypatch)
        ports = [(host.switch.name, host.port) for host in harness.hosts.values()]
        # Only the controller measures usage, on which the placement of statistical slices depends.
        self.generator = RequestGenerator(self.rng, list(harness.links), ports, has_statistical=False)
        sla = harness.controller.manager.sla
        handle_report = sla.handle_report
        monkeypatch.setattr(sla, "handle_report", lambda *each: self.readings.append(each) or handle_report(*each))

    def run_commands(self, commands):
        tasks = [self.harness.spawn_task(self.harness.controller.runner.run_command, each) for each in commands]
        errors = [self.simulated.dispatch_event(each).error for each in commands]
        for task, error in zip(tasks, errors, strict=True):
            result = self.harness.wait_for_task(task)
            assert isinstance(result, DcbnsError) == bool(error), (result, error)

    def create_slices(self):
        # The controller decides these while the earlier ones are still being installed, which cannot be preempted.
        requests = [self.generator.draw_request(self.harness.now, list(self.harness.slices)) for _ in range(3)]
        is_concurrent = not any(each.preempt for each in requests)
        self.run_commands([events.CreateSlices([each]) for each in requests[: 3 if is_concurrent else 1]])

    def change_slice(self):
        if slice_ids := list(self.harness.slices):
            slice_id = self.rng.choice(slice_ids)
            change = self.generator.draw_change(self.harness.slices[slice_id], self.harness.now)
            self.run_commands([self.rng.choice([events.UpdateSlice(slice_id, change), events.DeleteSlice(slice_id)])])

    def flip_link(self):
        file, rng = self.harness.physical_network, self.rng
        is_repair = len(self.down_links) > rng.randint(0, 1)
        link = rng.choice(sorted(self.down_links) if is_repair else file.edge_ids)
        self.down_links ^= {link}
        self.harness.links[link].loss = 0
        self.harness.links[link].set_state(link not in self.down_links)
        assert self.harness.run_until_idle()
        edges = [edge for name, edge in zip(file.edge_ids, file.edges, strict=True) if name not in self.down_links]
        network = type(file)(nodes=file.nodes, edges=edges, hosts=file.hosts)
        snapshot, down_edges = build_snapshot(network), self.harness.dataplane.get_snapshot().switch_topology.down_edges
        snapshot = replace(snapshot, switch_topology=replace(snapshot.switch_topology, down_edges=down_edges))
        self.simulated.dispatch_event(events.NetworkChanged(snapshot))

    def flip_drain(self):
        drained = sorted(self.simulated.manager.drained_links)
        link = self.rng.choice(drained or sorted(self.harness.links.keys() - self.down_links))
        command = events.SetDrained("link", link, not drained)
        self.harness.wait_for_task(self.harness.spawn_task(self.harness.controller.runner.run_command, command))
        self.simulated.dispatch_event(command)

    def set_partial_loss(self):
        for link in self.harness.links.values():
            link.loss = 0
        self.rng.choice(list(self.harness.links.values())).loss = 0.2

    def advance_time(self, tick_count):
        harness, simulated = self.harness, self.simulated
        for _ in range(tick_count):
            for each in harness.slices.values():
                if each.request.is_chain and each.source.ip:
                    harness.send_through_slice(each, count=30)
            harness.now += TICK_S
            harness.controller.run_periodic_tasks()
            assert harness.run_until_idle()
            simulated.now = harness.now
            simulated.advance_to(harness.now)
            for reading in self.readings:
                simulated.dispatch_event(events.HealthReported(*reading))
            self.readings.clear()

    def step(self):
        actions = {self.create_slices: 6, self.change_slice: 3, self.flip_link: 2, self.set_partial_loss: 1}
        actions[self.flip_drain] = 0.5
        self.rng.choices(list(actions), list(actions.values()))[0]()
        self.simulated.advance_to(self.harness.now)
        self.advance_time(self.rng.choice([1, 1, 8]))
        assert summarize_slices(self.simulated.manager) == summarize_slices(self.harness.controller.manager)
        check_reservations(self.harness)


@pytest.mark.parametrize(("seed", "policy"), list(enumerate(["dcb", "priced", "shortest", BlockingPolicy()])))
def test_random_histories_give_the_same_decisions(make_harness, monkeypatch, seed, policy):
    history = History(make_harness, monkeypatch, seed, policy)
    for _ in range(STEP_COUNT):
        history.step()
    counts = history.harness.controller.event_log.counts
    assert all(counts[kind] for kind in ("refused", "preempted", "moved", "degraded", "recovered", "violated")), counts


@pytest.mark.parametrize("seed", range(3))
def test_a_trace_gives_the_same_decisions(make_harness, seed):
    """It has preemption, servers on some nodes only, and direct slices that overlap."""
    rng = random.Random(seed)
    harness = build_harness(make_harness, rng, "dcb")
    requests, placements = [generate_request(rng, f"r{index}") for index in range(80)], []
    harness.now = 1024.0
    for request in requests:
        result = harness.wait_for_task(harness.spawn_task(harness.submit_request, request))
        placements.append(None if isinstance(result, DcbnsError) else result.slice.placement)
        for _ in range(8):
            harness.now += TICK_S
            harness.controller.run_periodic_tasks()
            assert harness.run_until_idle()
    trace = [request.model_copy(update={"arrival_s": 2.0 * index}) for index, request in enumerate(requests)]
    assert [record.placement for record in simulate(harness.physical_network, trace).records] == placements
    rejections = [event.message for event in harness.get_events("refused")]
    assert harness.get_events("preempted") and any("already carries" in message for message in rejections)
