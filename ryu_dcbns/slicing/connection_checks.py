"""The combinations of endpoints, matches and functions that the switches can carry."""

from collections.abc import Mapping

from ryu_dcbns.model.classifier import TrafficMatch
from ryu_dcbns.model.connection import Endpoint, list_link_groups
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.spec import DESTINATION, SOURCE, SliceSpec


def check_connections(spec: SliceSpec, hosts: Mapping[str, Endpoint], is_live: bool) -> None:
    """Raise `InvalidInputError`. The limits that come from the switches apply only if `is_live`."""
    request = spec.request
    if is_live and request.protected and request.availability < 1:
        raise InvalidInputError("a slice with availability below 1 cannot be protected")
    if request.is_chain:
        if spec.vlans or request.match or (len(hosts) == 2 and hosts[SOURCE].mac == hosts[DESTINATION].mac):
            _check_ends(spec, hosts, [SOURCE, DESTINATION], request.match)
        return
    if is_live and spec.is_multipoint and request.protected:
        raise InvalidInputError("a multipoint slice of more than two endpoints cannot be protected; request a graph")
    if is_live and spec.is_multipoint and not request.direct:
        raise InvalidInputError("a multipoint slice carries traffic between its sites' own addresses: remove direct")
    if is_live and not spec.links:
        raise InvalidInputError("a live graph needs at least one link")
    for node_id in spec.function_names:
        if (degree := sum(member.node_id == node_id for link in spec.links for member in link.members)) != 2:
            raise InvalidInputError(f"node {node_id} runs a function, so it needs exactly 2 links, and has {degree}")
    for link_indices, members, match in list_link_groups(spec):
        node_ids = [member.node_id for member in members]
        if node_ids[0] == node_ids[-1] or node_ids[0] in spec.function_names:
            raise InvalidInputError(f"the links through running functions lead from node {node_ids[0]} back to itself")
        if match and any(spec.get_match(index) not in (None, match, match.reversed()) for index in link_indices):
            raise InvalidInputError(f"the links from {node_ids[0]} to {node_ids[1]} join in functions: give one match")
        _check_ends(spec, hosts, node_ids, match)


def _check_ends(
    spec: SliceSpec, hosts: Mapping[str, Endpoint], node_ids: list[str], match: TrafficMatch | None
) -> None:
    vlan_ids = [node_id for node_id in node_ids if node_id in spec.vlans]
    if 0 < len(vlan_ids) < len(node_ids):
        raise InvalidInputError(
            f"VLAN endpoint {spec.vlans[vlan_ids[0]]} can be joined only to another VLAN endpoint, not to a host"
        )
    is_direct = spec.request.direct and all(node_id in spec.endpoints for node_id in node_ids)
    if not is_direct and (vlan_ids or (match and match.ip_version)):
        subject = "a VLAN endpoint" if vlan_ids else "a match with a prefix"
        raise InvalidInputError(f"{subject} needs both ends of its connection to be named endpoints, and direct true")
    owners: dict[str, str] = {}
    for node_id in node_ids:
        if (host := hosts.get(node_id)) and (other := owners.setdefault(host.mac or host.name, node_id)) != node_id:
            raise InvalidInputError(
                f"{other} and {node_id} are the same {'VLAN' if host.vlan else 'host'}, {host.name}"
            )
