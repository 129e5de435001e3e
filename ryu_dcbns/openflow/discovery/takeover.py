"""Waits until a controller that has just become the master has rediscovered the network."""

from collections.abc import Callable

from eventlet.event import Event

from ryu_dcbns.model.view import NetworkSnapshot
from ryu_dcbns.openflow.discovery.service import Discovery

TAKEOVER_TIMEOUT_S = 1.5
# After the last audit, links that are expected but do not answer are given this long.
LINK_TIMEOUT_S = 0.2
CHECK_INTERVAL_S = 0.005


def take_over_switches(discovery: Discovery, get_snapshot: Callable[[], NetworkSnapshot], generation_id: int) -> None:
    """Claim the connected switches, and block until a request would be planned on the whole network."""
    timers, switches = discovery.reconciler.timers, discovery.switch_by_channel.values()
    discovery.claim_switches(generation_id)

    def wait_until(condition: Callable[[], bool], timeout_s: float) -> None:
        deadline = timers.now() + timeout_s
        while not (discovery.role.is_standby or condition()) and timers.now() < deadline:
            elapsed = Event()
            timers.schedule(CHECK_INTERVAL_S, elapsed.send)
            elapsed.wait()

    previous: NetworkSnapshot | None = None

    def is_discovered() -> bool:
        """Whether the snapshot has stopped changing, and every link that should answer has."""
        nonlocal previous
        snapshot, earlier = get_snapshot(), previous
        previous, switch_topology = snapshot, snapshot.switch_topology
        up_node_ids = switch_topology.topology.node_index
        return (
            snapshot is earlier
            and not any(
                edge.source in up_node_ids and edge.target in up_node_ids for edge in switch_topology.down_edges
            )
            and not discovery.links.has_undiscovered_slice_port
        )

    wait_until(lambda: all(switch.is_audited or switch.missing_capability for switch in switches), TAKEOVER_TIMEOUT_S)
    wait_until(lambda: not switches or is_discovered(), LINK_TIMEOUT_S)
