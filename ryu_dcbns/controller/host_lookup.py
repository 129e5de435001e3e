"""Looks up the hosts that a request names and that have not been discovered yet."""

from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.openflow.dataplane import OpenFlowDataplane
from ryu_dcbns.slicing.endpoints import normalize_host_name, parse_ip


def look_up_hosts(request: SliceRequest, dataplane: OpenFlowDataplane) -> None:
    """Block until the hosts of `request` are discovered and their routes to the pool probed, or a timeout."""
    hosts = dataplane.get_snapshot().hosts
    if request.source in hosts and request.destination in hosts and not dataplane.has_pending_route_probes():
        return
    names = [normalize_host_name(name) for name in request.endpoint_names]
    needs_sweep = needs_server = request.is_chain and request.destination is None
    for name in names:
        if name not in dataplane.get_snapshot().hosts:
            configured = dataplane.get_configured_host(name)
            if ip := configured.ip if configured else parse_ip(name):
                dataplane.find_host(ip)
            else:
                needs_sweep = True
    if needs_sweep:
        dataplane.find_silent_hosts()
    snapshot = dataplane.get_snapshot()
    if dataplane.has_pending_route_probes():
        candidates = [snapshot.hosts[name] for name in names if name in snapshot.hosts]
        candidates += [host for name in names for host in snapshot.hosts_by_node.get(name, ())]
        if needs_server:
            candidates += [host for host in snapshot.hosts.values() if host.role == "server"]
        dataplane.wait_for_route_probes(host.ip for host in candidates)
