"""Seeded random histories of every kind of request, with resizes, drains, failures, loss, switch errors and crashes.

DCBNS_TEST_STEPS sets the total number of steps; CI uses the default.
"""

import os
import random
from functools import partial

import networkx as nx
import pytest

from ryu_dcbns.model.errors import DcbnsError
from ryu_dcbns.slicing.effects import Plan
from tests.support.fake_switch import ofp
from tests.support.invariants import (
    check_degraded_slices,
    check_packets_follow_routes,
    check_reservations,
    find_orphaned_entries,
)
from tests.support.random_requests import RequestGenerator

STEPS_PER_HISTORY = 200
# Enough traffic for telemetry to detect partial loss and for SLA remediation to move slices.
TRAFFIC_BURST_COUNT, BURST_INTERVAL_S, BURST_PACKETS = 24, 0.25, 250
HISTORY_COUNT = int(os.environ.get("DCBNS_TEST_STEPS", 800)) // STEPS_PER_HISTORY
# Upper bounds for an old route to drain, a silent failure to be detected, two audits, and recovery after a restart.
DRAIN_TIME_S, DETECTION_TIME_S, AUDIT_TIME_S, RESTART_TIME_S = 0.3, 2.8, 4.5, 16.5


class RandomHistory:
    def __init__(self, make_harness, monkeypatch, seed):
        self.rng = rng = random.Random(seed)
        graph = nx.relabel_nodes(nx.connected_watts_strogatz_graph(6, 4, 0.5, seed=seed), dict(enumerate("abcdef")))
        edges = rng.sample(sorted(graph.edges), 9)
        links = " ".join(f"{u}-{v}:{rng.choice([30, 50, 100])}" for u, v in [*edges, rng.choice(edges)])
        self.harness = make_harness(
            links, hosts="abc", servers="cef", with_ports=True, policy=rng.choice(["dcb", "shortest"])
        )
        self.harness.rng = rng
        self.harness.replace_function_daemon(monkeypatch)
        ports = [(host.switch.name, host.port) for host in self.harness.hosts.values()]
        self.generator = RequestGenerator(rng, list(self.harness.links), ports)

    def run_step(self):
        """Run a random action, which returns the seconds that the controller has to converge, then check invariants."""
        actions = {
            self.run_operations: 12,
            self.advance_time: 2,
            self.toggle_link: 3,
            self.toggle_drain: 1,
            self.fail_link_silently: 1,
            self.inject_partial_loss: 1,
            self.toggle_switch_connection: 1,
            self.delete_random_flows: 1,
            self.restart_controller: 0.4,
        }
        action = self.rng.choices(list(actions), list(actions.values()))[0]
        self.harness.advance_clock(action())
        check_reservations(self.harness)
        check_packets_follow_routes(self.harness)
        # The old route of a recent move is still draining.
        for _ in range(10):
            if any(
                event.at > self.harness.now - DRAIN_TIME_S
                for kind in ("moved", "recovered", "move_failed")
                for event in self.harness.get_events(kind)
            ):
                self.harness.advance_clock(DRAIN_TIME_S)
        assert find_orphaned_entries(self.harness) == [], action.__name__
        check_degraded_slices(self.harness)

    def start_operations(self):
        harness, rng, tasks = self.harness, self.rng, []
        for _ in range(rng.choice([1, 1, 2, 5])):
            ids = list(harness.slices)
            if len(ids) < rng.randint(1, 20):
                tasks.append(harness.spawn_task(harness.submit_request, self.generator.draw_request(harness.now, ids)))
            elif rng.random() < 0.5:
                tasks.append(harness.spawn_task(harness.controller.delete_slice, rng.choice(ids)))
            else:
                slice_ = harness.slices[rng.choice(ids)]
                change = self.generator.draw_change(slice_, harness.now)
                tasks.append(harness.spawn_task(harness.controller.update_slice, slice_.id, change))
        harness.run_until_idle(rounds=rng.randint(1, 12))
        return tasks

    def wait_for_operations(self, tasks):
        for task in tasks:
            result = self.harness.wait_for_task(task)
            if isinstance(result, Exception) and not isinstance(result, DcbnsError):
                raise result

    def run_operations(self):
        if self.rng.random() > 0.15:
            self.wait_for_operations(self.start_operations())
            return DRAIN_TIME_S
        switch = self.rng.choice(list(self.harness.switches.values()))
        switch.reject_next = self.rng.choice([ofp.OFPT_FLOW_MOD, ofp.OFPT_METER_MOD, ofp.OFPT_GROUP_MOD])
        self.wait_for_operations(self.start_operations())
        switch.reject_next = None
        return AUDIT_TIME_S

    def advance_time(self):
        return self.rng.uniform(DRAIN_TIME_S, 3)

    def toggle_link(self):
        tasks = self.start_operations()
        failed_links = [link for link in self.harness.links.values() if not link.ends[0][0].ports[link.ends[0][1]]]
        if len(failed_links) > self.rng.randint(0, 2):
            self.rng.choice(failed_links).set_state(True)
        else:
            self.rng.choice(list(self.harness.links.values())).set_state(False)
        self.wait_for_operations(tasks)
        return DRAIN_TIME_S

    def toggle_drain(self):
        harness, tasks = self.harness, self.start_operations()
        drained = sorted(harness.controller.manager.drained_links | harness.controller.manager.drained_nodes)
        name = self.rng.choice(drained or [*harness.links, *harness.switches])
        set_drained = partial(harness.controller.set_drained, is_drained=not drained, dry_run=False)
        self.wait_for_operations([*tasks, harness.spawn_task(set_drained, "link" if "-" in name else "node", name)])
        return DRAIN_TIME_S

    def fail_link_silently(self):
        for link in self.harness.links.values():
            link.loss = 0
        self.rng.choice(list(self.harness.links.values())).loss = 1
        return DETECTION_TIME_S

    def inject_partial_loss(self):
        """Make one link lossy and send traffic, with operations in flight. A single probe packet still crosses it."""
        harness = self.harness
        links = [link for link in harness.links.values() if link.loss < 1]
        for link in links:
            link.loss = 0
        used_links = {
            name for each in harness.slices.values() if each.allocation for name in each.embedding.primary_links
        }
        self.rng.choice([link for link in links if link.name in used_links] or links).loss = self.rng.uniform(0.05, 0.4)
        tasks = []
        for _ in range(TRAFFIC_BURST_COUNT):
            for slice_ in harness.slices.values():
                if slice_.state == "active" and slice_.request.is_chain and slice_.source.ip:
                    harness.send_through_slice(slice_, count=BURST_PACKETS)
            if self.rng.random() < 0.1:
                tasks += self.start_operations()
            harness.advance_clock(BURST_INTERVAL_S, step=BURST_INTERVAL_S)
        self.wait_for_operations(tasks)
        return DRAIN_TIME_S

    def toggle_switch_connection(self):
        harness, tasks = self.harness, self.start_operations()
        if disconnected := sorted(harness.switches.keys() - harness.connections.keys()):
            if self.rng.random() < 0.5:
                rebooted = harness.switches[disconnected[0]]
                rebooted.flows, rebooted.meters, rebooted.groups = {}, {}, {}
            harness.connect(disconnected[0])
        else:
            harness.disconnect(self.rng.choice(sorted(harness.connections)))
        self.wait_for_operations(tasks)
        return AUDIT_TIME_S

    def delete_random_flows(self):
        switch = self.rng.choice(list(self.harness.switches.values()))
        for key in self.rng.sample(list(switch.flows), min(3, len(switch.flows))):
            del switch.flows[key]
        return AUDIT_TIME_S

    def restart_controller(self):
        harness = self.harness
        acknowledged_ids = {slice_.id for slice_ in harness.slices.values() if slice_.expires_at is None}
        deleted_ids = set()
        delete_slice = harness.controller.delete_slice
        harness.controller.delete_slice = lambda slice_id: deleted_ids.add(slice_id) or delete_slice(slice_id)
        results = [task.wait() for task in self.start_operations() if task.dead]
        acknowledged_ids |= {
            result.slice.id for result in results if type(result) is Plan and result.slice.expires_at is None
        }
        harness.crash()
        harness.start()
        assert acknowledged_ids - deleted_ids <= harness.slices.keys()
        return RESTART_TIME_S


@pytest.mark.parametrize("seed", range(HISTORY_COUNT))
def test_invariants_hold_after_every_step(make_harness, monkeypatch, seed):
    history = RandomHistory(make_harness, monkeypatch, seed)
    for _ in range(STEPS_PER_HISTORY):
        history.run_step()
    harness = history.harness
    for slice_id in list(harness.slices):
        history.wait_for_operations([harness.spawn_task(harness.controller.delete_slice, slice_id)])
    assert harness.controller.manager.ledger.is_empty
    assert find_orphaned_entries(harness) == []
