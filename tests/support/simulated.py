"""`SliceManager` under the simulated driver, with a network whose elements can fail."""

from ryu_dcbns.agent.engine import Engine
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SliceChange, SliceRequest
from ryu_dcbns.simulation.driver import SimulatedController, build_snapshot
from ryu_dcbns.slicing import events
from ryu_dcbns.slicing.effects import PublishEvent, Reply
from tests.support.harness import build_network

START_TIME = 1_800_000_000.0


class SimulatedHarness:
    def __init__(self, links, policy="priced", **network_options):
        self.network, self.down_names, self.capacities, self.events = (
            build_network(links, **network_options),
            set(),
            {},
            [],
        )
        self.controller = SimulatedController(self.network, Engine(policy), START_TIME, self._record_effect)
        self.manager = self.controller.manager

    @property
    def now(self):
        return self.controller.now

    @property
    def slices(self):
        return {slice_.id: slice_ for slice_ in self.manager.table.list_slices()}

    def advance_clock(self, seconds):
        self.controller.advance_to(self.now + seconds)

    def run_command(self, command):
        """Return the reply, which for a drain may follow its moves."""
        self._reply = None
        self.controller.dispatch_event(command)
        self.advance_clock(0)
        if self._reply.error:
            raise self._reply.error
        return self._reply

    def submit_request(self, start_s=None, **fields):
        """`start_s` counts from `START_TIME`."""
        fields = {"type": "embb", "start_at": start_s and START_TIME + start_s} | fields
        return self.run_command(events.CreateSlices([SliceRequest.parse(fields)])).plans[0].slice

    def create_slice(self, source, destination, mbps=10, **fields):
        return self.submit_request(source=source, destination=destination, bandwidth_mbps=mbps, **fields)

    def update_slice(self, slice_id, **fields):
        return self.run_command(events.UpdateSlice(slice_id, SliceChange.parse(fields))).plans[0].slice

    def set_drained(self, name, is_drained=True, dry_run=False):
        return self.run_command(events.SetDrained("link" if "-" in name else "node", name, is_drained, dry_run)).drain

    def toggle_element(self, name):
        """Fail or repair a link or a node."""
        self.down_names ^= {name}
        self._publish_network()

    def set_capacity(self, link, mbps):
        self.capacities[link] = mbps
        self._publish_network()

    def get_route(self, slice_):
        return "".join(self.slices[slice_.id].placement.route)

    def list_messages(self, kind):
        return [event.message for event in self.events if event.kind == kind]

    def _publish_network(self):
        network, down = self.network, self.down_names
        edges = [
            edge.model_copy(update={"id": name, "bandwidth_mbps": self.capacities.get(name, edge.bandwidth_mbps)})
            for name, edge in zip(network.edge_ids, network.edges, strict=True)
            if down.isdisjoint((name, edge.source, edge.target))
        ]
        nodes = [node for node in network.nodes if node.id not in down]
        hosts = [host for host in network.hosts if host.node not in down]
        self.controller.dispatch_event(
            events.NetworkChanged(build_snapshot(Network(nodes=nodes, edges=edges, hosts=hosts)))
        )
        self.advance_clock(0)

    def _record_effect(self, effect):
        if isinstance(effect, PublishEvent):
            self.events.append(effect)
        elif isinstance(effect, Reply):
            self._reply = effect
