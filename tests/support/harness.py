"""The whole controller on a network of fake switches, in one process, on a virtual clock."""

import random
from collections import Counter
from functools import partial

import eventlet
import eventlet.hubs
from eventlet.event import Event

from ryu_dcbns.agent.engine import Engine
from ryu_dcbns.controller.functions import FunctionManager
from ryu_dcbns.controller.service import Controller
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SliceChange, SliceRequest
from ryu_dcbns.openflow.protocol import frames
from ryu_dcbns.settings import Settings
from tests.support.fake_network import FakeConnection, FakeHost, FakeLink
from tests.support.fake_switch import FakeSwitch

MAX_HOPS = 1000


def build_network(links, *, hosts=(), servers=(), mbps=100, cpu=10, with_ports=False):
    """Parse `links` such as "a-b b-c:20", where 20 is in Mbit/s. Node `a` gets the user `ha` or the server `sa`."""
    edges, port_counts = [], Counter()
    for link in links.split():
        ends, _, bandwidth = link.partition(":")
        source, target = ends.split("-")
        edges.append({"source": source, "target": target, "bandwidth_mbps": float(bandwidth or mbps), "delay_ms": 1})
        port_counts.update((source, target))
        if with_ports:
            edges[-1] |= {"source_port": port_counts[source], "target_port": port_counts[target]}
    node_ids = sorted({edge[end] for edge in edges for end in ("source", "target")} | {*hosts, *servers})
    host_specs = [("h", "user", node) for node in hosts] + [("s", "server", node) for node in servers]
    return Network.parse(
        {
            "nodes": [{"id": name, "tier": "core", "cpu": cpu} for name in node_ids],
            "edges": edges,
            "hosts": [
                {"id": prefix + node, "node": node, "role": role, "ip": f"10.0.0.{number}"}
                for number, (prefix, role, node) in enumerate(host_specs, 1)
            ],
        }
    )


def _pass_function(switch, port, packet, count):
    switch.process(packet.copy(port), count)


def _adopt_instances(manager, slices):
    manager._committed = {each.id: dict(each.function_instances) for each in slices if each.function_instances}


class ControllerHarness:
    def __init__(self, physical_network, directory, *, use_network_file=True, policy="priced", seed=0):
        self.physical_network, self.directory, self.policy = physical_network, directory, policy
        self.configured_network = physical_network if use_network_file else Network(nodes=[])
        self.now, self.rng, self.settings = 1000.0, random.Random(seed), Settings()
        self.switches = {
            node.id: FakeSwitch(node.dpid or dpid, node.id) for dpid, node in enumerate(physical_network.nodes, 1)
        }
        self.wall_offset_s = 0.0
        self.links, self.hosts, self.connections, self._receiver_by_port = {}, {}, {}, {}
        for switch in self.switches.values():
            switch.transmit = partial(self._transmit_packet, switch)
        for name, edge in zip(physical_network.edge_ids, physical_network.edges, strict=True):
            link = self.links[name] = FakeLink(name, tuple(map(self._add_port, (edge.source, edge.target))))
            for local_end, remote_end in (link.ends, link.ends[::-1]):
                self._receiver_by_port[local_end] = partial(self._cross_link, link, *remote_end)
        for host in physical_network.hosts:
            self.add_host(host.id, host.node, host.ip)
        self.start()

    def add_host(self, name, node, ip):
        attachment = self._add_port(node)
        host = self.hosts[name] = FakeHost(name, ip, "02:00:" + (len(self.hosts) + 1).to_bytes(4).hex(":"), *attachment)
        self._receiver_by_port[attachment] = host.receive_packet
        host.switch.set_port(host.port, True)
        return host

    def start(self, connect=True):
        self.controller = Controller(
            self.settings,
            self.configured_network,
            Engine(self.policy),
            self.directory,
            lambda: self.now,
            lambda: self.now + self.wall_offset_s,
        )
        self.store, self.dataplane = self.controller.store, self.controller.dataplane
        for name in self.switches if connect else ():
            self.connect(name)
        self.advance_clock(0.1)

    def crash(self):
        """Simulate SIGKILL: unsent messages and uncommitted writes are lost, and no cleanup runs."""
        self.connections = {}
        self.store.write_learning = lambda *_: None
        self.store._flush = self.store.confirm_insert = lambda *_, **__: Event().wait()
        self.store.close()

    def connect(self, name):
        connection = self.connections[name] = FakeConnection(self.switches[name], self.dataplane.channel_listener)
        self.dataplane.attach(connection.switch.dpid, connection.channel)

    def disconnect(self, name):
        if connection := self.connections.pop(name, None):
            self.dataplane.detach(connection.switch.dpid, connection.channel)

    def run_until_idle(self, rounds=10_000):
        """Run green threads and deliver messages, in a random order of switches. Return whether all became idle."""
        hub = eventlet.hubs.get_hub()
        for _ in range(rounds):
            eventlet.sleep(0)
            busy_connections = [
                connection
                for connection in self.connections.values()
                if not connection.is_blocked and (connection.inbox or connection.switch.outbox or connection.is_aborted)
            ]
            if not busy_connections and not hub.next_timers:
                return True
            for connection in self.rng.sample(busy_connections, (len(busy_connections) + 1) // 2):
                if connection.is_aborted:
                    self.disconnect(connection.switch.name)
                    continue
                inbox, connection.inbox = connection.inbox, []
                connection.switch.receive(b"".join(inbox))
                outbox, connection.switch.outbox = connection.switch.outbox, []
                for message in outbox:
                    connection.channel.handle_message(message)
        return False

    def advance_clock(self, seconds, step=0.35):
        end_time = self.now + seconds
        assert self.run_until_idle()
        while self.now < end_time:
            self.now = min(end_time, self.now + step + 1e-6)
            self.controller.run_periodic_tasks()
            assert self.run_until_idle()

    def spawn_task(self, function, *arguments):
        """Run `function` in a green thread, which returns any exception instead of raising it."""

        def call_catching():
            try:
                return function(*arguments)
            except Exception as error:
                return error

        return eventlet.spawn(call_catching)

    def wait_for_task(self, task):
        self.run_until_idle()
        for _ in range(200):
            if task.dead:
                return task.wait()
            self.advance_clock(0.1)
        raise AssertionError("the task did not finish in 20 s of virtual time")

    def run_to_completion(self, function, *arguments):
        result = self.wait_for_task(self.spawn_task(function, *arguments))
        if isinstance(result, Exception):
            raise result
        return result

    def create_slice(self, source, destination=None, mbps=10, **fields):
        return self.submit_fields(**{"source": source, "destination": destination, "bandwidth_mbps": mbps} | fields)

    def submit_fields(self, **fields):
        return self.run_to_completion(self.submit_request, SliceRequest.parse({"type": "embb"} | fields)).slice

    def submit_request(self, request):
        return self.controller.create_slices([request])[0]

    def plan_slice(self, request):
        return self.controller.create_slices([request], dry_run=True)[0]

    @property
    def slices(self):
        return {slice_.id: slice_ for slice_ in self.controller.manager.table.list_slices()}

    def update_slice(self, slice_id, **fields):
        return self.run_to_completion(self.controller.update_slice, slice_id, SliceChange.parse(fields))

    def get_slice(self, slice_):
        return self.controller.manager.table.get_entry(slice_.id).slice

    def get_free_mbps(self, link):
        residual = self.controller.manager.ledger.get_residual()
        return residual.free_mbps[residual.topology.link_index[link]]

    def get_events(self, kind):
        return [event for event in self.controller.event_log.get_events_after(0) if event.kind == kind]

    def get_host_by_ip(self, ip):
        return next(host for host in self.hosts.values() if host.ip == ip)

    def get_host_at(self, endpoint):
        return next(host for host in self.hosts.values() if (host.switch.dpid, host.port) == endpoint.switch_port)

    def inject_frame(self, sender, frame, count=1):
        """Send `frame` without running the controller, and return each (host, packet) that is delivered."""
        for host in self.hosts.values():
            host.received.clear()
        sender.send(frame, count)
        return [(host, packet) for host in self.hosts.values() for packet in host.received]

    def send_through_slice(self, slice_, *, reply=False, direct=False, count=1, **udp_fields):
        sender, receiver = (
            self.get_host_by_ip(end.ip) for end in (slice_.source, slice_.destination)[:: -1 if reply else 1]
        )
        addresses = (receiver.ip, receiver.mac) if direct else (slice_.address, frames.CONTROLLER_MAC)
        arrivals = self.inject_frame(sender, sender.build_udp_frame(*addresses, **udp_fields), count)
        assert [host for host, _ in arrivals] in ([], [receiver])
        return arrivals[0][1] if arrivals else None

    def send_best_effort(self, sender, receiver):
        """Resolve `receiver` by ARP through the controller, then send it a best-effort datagram."""
        sender, receiver = self.hosts[sender], self.hosts[receiver]
        self.inject_frame(sender, sender.build_arp_request(receiver.ip))
        self.run_until_idle()
        replies = [frames.parse_frame(bytes(packet.frame)) for packet in sender.received]
        macs = [reply.source_mac for reply in replies if reply.source_ip == receiver.ip]
        return bool(macs) and self.inject_frame(sender, sender.build_udp_frame(receiver.ip, macs[0]))

    def replace_function_daemon(self, monkeypatch):
        """Run each function as a wire between its two ports. It also holds after a restart."""

        def start_instances(_, instances):
            for instance in instances:
                switch = self.switches[instance.node]
                for port, other_port in (instance.ports, instance.ports[::-1]):
                    switch.ports[port] = True
                    self._receiver_by_port[switch, port] = partial(_pass_function, switch, other_port)

        monkeypatch.setattr(FunctionManager, "_start_instances", start_instances)
        monkeypatch.setattr(FunctionManager, "_stop_instance", lambda *_: None)
        monkeypatch.setattr(FunctionManager, "adopt_instances", _adopt_instances)

    def _add_port(self, node):
        switch = self.switches[node]
        port = len(switch.ports) + 1
        switch.ports[port] = True
        return switch, port

    def _transmit_packet(self, switch, port, packet, count):
        if (switch, port) in self._receiver_by_port:
            self._receiver_by_port[switch, port](packet, count)

    def _cross_link(self, link, switch, port, packet, count):
        packet = packet.copy(port)
        packet.path.append(link.name)
        assert len(packet.path) < MAX_HOPS, "a packet is in a forwarding loop"
        if count := round(count * (1 - link.loss)):
            if link.delay_s:
                self.dataplane.timers.schedule(link.delay_s, partial(switch.process, packet, count))
            else:
                switch.process(packet, count)
