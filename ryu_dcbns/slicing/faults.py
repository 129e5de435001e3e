"""Checks a slice's embedding against the network as it is now."""

from typing import NamedTuple

from ryu_dcbns.model.embedding import Embedding
from ryu_dcbns.model.resources import ResourceVector
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.view import NetworkSnapshot
from ryu_dcbns.slicing.calendar import Calendar
from ryu_dcbns.slicing.hosts import locate_host
from ryu_dcbns.slicing.load_index import WhatIf
from ryu_dcbns.slicing.table import SliceEntry


class Fault(NamedTuple):
    reason: str
    # False when part of the route is only unreachable from the controller, and may still be forwarding.
    is_confirmed: bool
    is_shortfall: bool = False


def find_fault(slice_: Slice, snapshot: NetworkSnapshot, excess: ResourceVector | None = None) -> Fault | None:
    """Return the most certain fault of a slice with an embedding. `excess` is what is oversubscribed."""
    assert slice_.embedding
    switch_topology = snapshot.switch_topology
    nodes = dict.fromkeys(
        (*slice_.embedding.node_mapping.values(), *(node for path in slice_.embedding.routes for node in path.nodes))
    )
    faults = [
        Fault(f"switch {node} is not available", False)
        for node in nodes
        if node not in switch_topology.topology.node_index
    ]
    for host in slice_.hosts.values():
        if host.switch_port in switch_topology.failed_ports:
            faults.append(Fault(f"the port of {'endpoint' if host.vlan else 'host'} {host.name} is down", True))
        elif not host.vlan and not host.is_same_host(found := snapshot.hosts.get(host.ip)):
            faults.append(Fault(f"host {host.name} {'has moved' if found else 'does not answer'}", found is not None))
    faults += _find_link_faults(slice_, snapshot).values()
    pairs = zip(slice_.compute_resources(), excess, strict=True) if excess and any(excess) else ()
    for field, (amounts, excess_amounts) in zip(ResourceVector._fields, pairs, strict=False):
        for key in sorted(excess_amounts.keys() & amounts.keys()):
            lack = f"node {key} has less CPU" if field == "cpu" else f"link {key} has less bandwidth"
            faults.append(Fault(f"{lack} than was reserved on it", True, True))
    return max(faults, key=lambda fault: (fault.is_confirmed, not fault.is_shortfall), default=None)


def find_booking_fault(
    entry: SliceEntry, snapshot: NetworkSnapshot, calendar: Calendar, wall_time: float
) -> Fault | None:
    residual = calendar.get_residual(entry.slice, wall_time, WhatIf((entry,)))
    if shortfall := residual.find_shortfall(entry.slice.compute_resources(), ignore_absent=True):
        return Fault(f"{shortfall} during its booking", True, True)
    return find_fault(entry.slice, snapshot)


def find_failover(slice_: Slice, snapshot: NetworkSnapshot) -> Embedding | None:
    """Return the paths that a protected slice's fast-failover groups use now, if a link failed and they deliver."""
    embedding = slice_.embedding
    if not (embedding and embedding.backups):
        return None
    if not all(host.is_same_host(locate_host(host, snapshot)) for host in slice_.hosts.values()):
        return None
    failed_links = _find_link_faults(slice_, snapshot).keys()
    failed_indices = {
        index for index, path in enumerate(embedding.link_mapping) if not failed_links.isdisjoint(path.links)
    }
    if not failed_links or not all(failed_links.isdisjoint(embedding.backups[index].links) for index in failed_indices):
        return None
    return embedding.apply_failover(failed_indices)


def _find_link_faults(slice_: Slice, snapshot: NetworkSnapshot) -> dict[str, Fault]:
    assert slice_.embedding
    switch_topology = snapshot.switch_topology
    if slice_.allocation is None:
        links = (link for path in slice_.embedding.routes for link in path.links)
        return {
            link: Fault(f"link {link} is down", True)
            for link in links
            if link not in switch_topology.topology.link_index
        }
    faults = {}
    for link, tail, head, _, _ in slice_.list_hops():
        ports = switch_topology.link_ports.get(link)
        if ports not in ((tail, head), (head, tail)):
            is_down = ports is not None or not switch_topology.failed_ports.isdisjoint((tail, head))
            faults[link] = Fault(f"link {link} is {'down' if is_down else 'unreachable from the controller'}", is_down)
    return faults
