"""Allocates a connection's dataplane ids: a cookie, VLAN tags on each link, and meters."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from ryu_dcbns.model.connection import Connection, ConnectionLabels, ReceiveMeter, SegmentHops, SwitchPort
from ryu_dcbns.model.decision import AdmissionRejectedError, Rejection
from ryu_dcbns.model.pool import IdAllocator, IdsExhaustedError
from ryu_dcbns.model.resources import VLAN_IDS
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.view import SwitchTopology
from ryu_dcbns.openflow.pipeline.bridge_rules import list_bridge_merge_points
from ryu_dcbns.openflow.pipeline.segments import build_segments, has_same_route
from ryu_dcbns.openflow.pipeline.sender_groups import GROUP_BITS, list_group_dpids
from ryu_dcbns.openflow.pipeline.tag_queue import TagQueue, TagsExhaustedError
from ryu_dcbns.openflow.pipeline.tree_rules import list_merge_points
from ryu_dcbns.openflow.protocol.ownership import ALLOCATION_IDS
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler

type AllocatedIds = list[tuple[IdAllocator, int]]


class LabelAllocator:
    def __init__(self, reconciler: FlowReconciler) -> None:
        self._reconciler = reconciler
        # Each run starts at a different offset, to avoid ids that a crashed run left partially installed.
        offset = int(reconciler.timers.now() * 1000)
        self._allocation_ids = IdAllocator(offset)
        self._tag_allocators: defaultdict[SwitchPort, IdAllocator] = defaultdict(lambda: IdAllocator(offset))
        self._bit_allocators: defaultdict[int, IdAllocator] = defaultdict(IdAllocator)
        self._tag_queue = TagQueue(reconciler.timers)

    @property
    def has_waiters(self) -> bool:
        return self._tag_queue.has_waiters

    def allocate_labels(
        self, slice_: Slice, connections: list[Connection], previous: Slice | None, switch_topology: SwitchTopology
    ) -> list[Connection]:
        """Return the `connections` of `slice_` with labels, or raise and allocate nothing.

        A connection that `previous` has on the same route keeps its labels. Any other gets new tags, so that its two
        routes can coexist, and keeps its meters. Yields to other tasks only while a link has no free tag.
        """
        installed = {each.address: each for each in previous.list_connections()} if previous else {}
        return self._tag_queue.wait_for_allocation(
            partial(self._allocate_free_labels, slice_, connections, installed, switch_topology)
        )

    def retain_labels(self, connection: Connection) -> None:
        for allocator, number in self._iterate_ids(connection):
            allocator.retain_id(number)

    def release_labels(self, connection: Connection) -> None:
        assert connection.labels
        for allocator, number in self._iterate_ids(connection):
            allocator.release_id(number)
        if self._tag_queue.has_waiters:
            for hop in connection.labels.hops:
                self._tag_queue.handle_release(hop.link)

    def _allocate_free_labels(
        self,
        slice_: Slice,
        connections: list[Connection],
        installed: dict[str, Connection],
        switch_topology: SwitchTopology,
    ) -> list[Connection]:
        allocated: AllocatedIds = []
        labeled = []
        try:
            for connection in connections:
                previous = installed.get(connection.address)
                if previous and has_same_route(slice_, connection, previous, switch_topology):
                    labels = previous.labels
                else:
                    segments = build_segments(
                        slice_, connection, switch_topology, partial(self._allocate_tag, allocated)
                    )
                    labels = self._allocate_switch_ids(allocated, connection, segments, previous)
                labeled.append(Connection(*connection[:-1], labels))
        except AdmissionRejectedError, TagsExhaustedError:
            for allocator, number in allocated:
                allocator.release_id(number)
            raise
        return labeled

    def _allocate_tag(self, allocated: AllocatedIds, link: str, switch_port: SwitchPort) -> int:
        allocator = self._tag_allocators[switch_port]
        if len(allocator) >= len(VLAN_IDS):
            raise TagsExhaustedError(link)
        allocated.append((allocator, tag := allocator.allocate_id(VLAN_IDS)))
        return tag

    def _allocate_switch_ids(
        self,
        allocated: AllocatedIds,
        connection: Connection,
        segments: tuple[SegmentHops, ...],
        previous: Connection | None,
    ) -> ConnectionLabels:
        ends = connection.ends
        previous_meters = previous.list_meters()[: len(previous.ends)] if previous else []
        meter_ids = []
        for index, end in enumerate(ends):
            if index < len(previous_meters) and previous_meters[index][0] == end.switch_port.dpid:
                dpid, meter_id = previous_meters[index]
                allocator = self._reconciler.get_switch(dpid).meter_allocator
                allocator.retain_id(meter_id)
                allocated.append((allocator, meter_id))
            else:
                meter_id = self._allocate_meter(allocated, end.switch_port.dpid)
            meter_ids.append(meter_id)
        try:
            allocated.append((self._allocation_ids, number := self._allocation_ids.allocate_id(ALLOCATION_IDS)))
        except IdsExhaustedError:
            raise _build_rejection("the cookies") from None
        if len(ends) == 2:
            return ConnectionLabels(number, tuple(meter_ids), segments)
        list_points = list_bridge_merge_points if connection.is_bridge else list_merge_points
        receive_meters = [
            ReceiveMeter(dpid, end_index, self._allocate_meter(allocated, dpid))
            for dpid, end_index in list_points(connection, segments[0].primary if segments else ())
        ]
        group_bits = () if connection.is_bridge else tuple(self._allocate_group_bits(allocated, connection, previous))
        return ConnectionLabels(number, tuple(meter_ids), segments, tuple(receive_meters), group_bits)

    def _allocate_group_bits(
        self, allocated: AllocatedIds, connection: Connection, previous: Connection | None
    ) -> Iterator[tuple[int, int]]:
        """A switch with no free bit gets no group, and a classifier rule for each sender and receiver."""
        previous_bits = dict(previous.labels.group_bits) if previous and previous.labels else {}
        for dpid in list_group_dpids(connection):
            allocator = self._bit_allocators[dpid]
            if (bit := previous_bits.get(dpid)) is not None:
                allocator.retain_id(bit)
            elif len(allocator) < len(GROUP_BITS):
                bit = allocator.allocate_id(GROUP_BITS)
            else:
                continue
            allocated.append((allocator, bit))
            yield dpid, bit

    def _allocate_meter(self, allocated: AllocatedIds, dpid: int) -> int:
        switch = self._reconciler.get_switch(dpid)
        try:
            meter_id = switch.meter_allocator.allocate_id(switch.meter_ids.slices)
        except IdsExhaustedError:
            raise _build_rejection(f"the meters of switch {switch.name}") from None
        allocated.append((switch.meter_allocator, meter_id))
        return meter_id

    def _iterate_ids(self, connection: Connection) -> Iterator[tuple[IdAllocator, int]]:
        assert connection.labels
        yield self._allocation_ids, connection.labels.number
        for dpid, meter_id in connection.list_meters():
            yield self._reconciler.get_switch(dpid).meter_allocator, meter_id
        for dpid, bit in connection.labels.group_bits:
            yield self._bit_allocators[dpid], bit
        for hop in connection.labels.hops:
            for tag in filter(None, (hop.tag, hop.return_tag)):
                yield self._tag_allocators[min(hop.tail, hop.head)], tag


def _build_rejection(resource: str) -> AdmissionRejectedError:
    return AdmissionRejectedError(Rejection(reason=f"{resource} are all in use", constraint="route"))
