"""The state that the parts of `SliceManager` share."""

from ipaddress import IPv4Network

from ryu_dcbns.agent.engine import Engine
from ryu_dcbns.model.ledger import Ledger
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.view import NetworkSnapshot
from ryu_dcbns.slicing.addressing import AddressRegistry
from ryu_dcbns.slicing.calendar import Calendar
from ryu_dcbns.slicing.classifiers import ClassifierRegistry
from ryu_dcbns.slicing.effects import Effect, PublishEvent
from ryu_dcbns.slicing.hosts import ServerIndex
from ryu_dcbns.slicing.quotas import QuotaTracker
from ryu_dcbns.slicing.restrictions import Restrictions
from ryu_dcbns.slicing.table import SliceTable


class Context:
    """Without `is_live`, as in simulation, an endpoint may be a node with no host."""

    def __init__(self, engine: Engine, address_pool: IPv4Network, first_id: int, is_live: bool) -> None:
        self.engine, self.is_live, self.snapshot = engine, is_live, NetworkSnapshot()
        self.table, self.ledger = SliceTable(first_id), Ledger(self.snapshot.switch_topology.topology)
        self.calendar, self.servers = Calendar(self.table, self.ledger, self.snapshot), ServerIndex(self.snapshot)
        self.addresses, self.classifiers = AddressRegistry(address_pool), ClassifierRegistry()
        self.restrictions, self.quotas = Restrictions(self.table), QuotaTracker(self.table)
        # The nodes on which a function can run, or `None` for all.
        self.function_nodes: frozenset[str] | None = None
        # The monotonic time of the event being handled, and what to add to it for Unix time.
        self.now = self.wall_offset_s = 0.0
        # The effects of that event so far.
        self.effects: list[Effect] = []

    @property
    def wall_time(self) -> float:
        return self.now + self.wall_offset_s

    def set_snapshot(self, new: NetworkSnapshot) -> None:
        old, self.snapshot, self.servers = self.snapshot, new, ServerIndex(new)
        topology = new.switch_topology.topology
        if old.switch_topology.topology is not topology or old.host_link_mbps != new.host_link_mbps:
            self.ledger.set_topology(topology, new.host_link_mbps)
            self.calendar.set_snapshot(new)

    def publish_event(self, kind: str, slice_id: str, message: str) -> None:
        """Publish an event that the controller itself caused, about a slice in the table."""
        self.effects.append(PublishEvent(kind, slice_id, message, self.table.entries[slice_id].slice.request.tenant))

    def register_slice(self, slice_: Slice) -> None:
        """Keep other slices from the addresses, the traffic and the disjoint links of this version too."""
        self.addresses.register_slice(slice_)
        self.classifiers.register_slice(slice_)
        if slice_.spec.request.disjoint_from:
            self.restrictions.register_slice(slice_)

    def unregister_slice(self, slice_id: str) -> None:
        """Release what all its versions registered."""
        self.addresses.unregister_slice(slice_id)
        self.classifiers.unregister_slice(slice_id)
        self.restrictions.unregister_slice(slice_id)
