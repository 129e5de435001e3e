"""The simulated driver of `SliceManager`: every effect completes at once, on a virtual clock."""

from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any

from ryu_dcbns.agent.engine import Engine
from ryu_dcbns.model.connection import Endpoint, SwitchPort
from ryu_dcbns.model.network import TIERS, Network
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.model.view import NetworkSnapshot, SwitchTopology
from ryu_dcbns.settings import Settings
from ryu_dcbns.slicing.effects import Effect, Reply, RunTransaction
from ryu_dcbns.slicing.events import Event, NetworkChanged, TimerExpired, TransactionCompleted
from ryu_dcbns.slicing.manager import SliceManager

# A timer this close after an instant fires before it, so that 0.1 + 0.2 expires before an arrival at 0.3.
_SAME_INSTANT_S = 1e-7


class SimulatedController:
    """`on_effect` sees every effect. `options` are those of `SliceManager`."""

    def __init__(
        self, network: Network, engine: Engine, now: float, on_effect: Callable[[Effect], None], **options: Any
    ) -> None:
        self.now, self._on_effect = now, on_effect
        self.manager = SliceManager(engine, network, Settings().address_pool, requires_hosts=False, **options)
        # How long the manager took over the last event itself, without the completions that followed.
        self.handling_time_s = 0.0
        self.dispatch_event(NetworkChanged(build_snapshot(network)))

    def dispatch_event(self, event: Event) -> Reply | None:
        """Handle `event` and complete its transactions. Return the reply, if it is a command."""
        started_at, reply = perf_counter(), None
        effects = deque(self.manager.handle_event(event, self.now))
        self.handling_time_s = perf_counter() - started_at
        while effects:
            self._on_effect(effect := effects.popleft())
            if isinstance(effect, RunTransaction):
                completion = TransactionCompleted(effect.transaction_id, [update.after for update in effect.updates])
                effects += self.manager.handle_event(completion, self.now)
            elif isinstance(effect, Reply):
                reply = effect
        return reply

    def advance_to(self, time: float) -> None:
        while (deadline := self.manager.get_deadline()) <= time + _SAME_INSTANT_S:
            self.now = max(self.now, deadline)
            self.dispatch_event(TimerExpired())
        self.now = time


def build_snapshot(network: Network) -> NetworkSnapshot:
    """Return what a controller would discover if all of `network`, and nothing else, were up."""
    topology = Topology(network)
    snapshot = NetworkSnapshot(SwitchTopology(topology))
    for number, host in enumerate(network.hosts):
        index = topology.node_index[host.node]
        role = host.role or ("user" if TIERS[topology.tier[index]] == "access" else "server")
        # A port that the file leaves out gets a number above any real one.
        port = SwitchPort(index, host.port or 2**32 + number)
        endpoint = Endpoint(host.id, host.ip or host.id, host.mac or host.id, host.node, port, role)
        snapshot.hosts.update(dict.fromkeys(endpoint[:3], endpoint))
        snapshot.hosts_by_node.setdefault(host.node, []).append(endpoint)
        if host.bandwidth_mbps is not None:
            snapshot.host_link_mbps[port] = host.bandwidth_mbps
    return snapshot
