"""Match criteria: the traffic that enters a slice at one SDP."""

from ipaddress import ip_interface
from typing import NamedTuple

from ryu_dcbns.formats.ietf.yang import YangNode, strip_module_prefix
from ryu_dcbns.model.classifier import TrafficMatch

# Ports are TeraFlowSDN's addition to the model.
_PORTS = {
    f"{end}-{protocol}-port": (protocol, f"{end}_port")
    for end in ("source", "destination")
    for protocol in ("tcp", "udp")
}
_PREFIXES = {"source-ip-prefix": "source_prefix", "destination-ip-prefix": "destination_prefix"}
# The per-hop behaviours of RFC 2474, 2597 and 3246.
_DSCP_BY_NAME = {
    "EF": 46,
    **{f"CS{precedence}": 8 * precedence for precedence in range(8)},
    **{f"AF{group}{drop}": 8 * group + 2 * drop for group in range(1, 5) for drop in range(1, 4)},
}


class Criterion(NamedTuple):
    vlan: str | None = None
    # Without a VLAN, a /32 prefix names a host, and is not part of `match`.
    source_host: str | None = None
    destination_host: str | None = None
    # `None` if the SDP has no criterion for the connection, and so accepts the other SDPs' match.
    match: TrafficMatch | None = None
    is_hub: bool = False


def _read_match_values(criterion: YangNode) -> dict[str, list[str]]:
    """The model names each kind's value leaf; earlier drafts, which TeraFlowSDN follows, call them all `value`."""
    leaves = ("value", "ip-prefix", "dscp", "vlan", "label", "interface-name", "acl-name")
    if criterion.is_leaf("match-type"):
        entries = {strip_module_prefix(criterion.require_value("match-type")): criterion}
    else:
        entries = criterion.get_entries("match-type", "type")
    return {
        kind.removeprefix("service-").removesuffix("-match"): [
            value for leaf in leaves for value in entry.get_values(leaf)
        ]
        for kind, entry in entries.items()
    }


def parse_criterion(criterion: YangNode, circuit_vlan: str | None) -> Criterion:
    """`circuit_vlan` is the VLAN of the SDP's attachment circuit, which a `vlan` match may repeat."""
    match: dict[str, str | int] = {}
    vlan = circuit_vlan
    for kind, values in _read_match_values(criterion).items():
        if kind == "any" or (kind in _PREFIXES and values == ["0.0.0.0/0"]) or (kind == "vlan" and vlan and not values):
            continue
        if kind not in (*_PREFIXES, *_PORTS, "dscp", "vlan"):
            criterion.reject(f"match-type {kind[:100]}", "traffic is matched by VLAN, prefix, port and DSCP")
        elif len(values) != 1:
            criterion.reject(f"match-type {kind} with {len(values)} values", "a slice matches one")
        elif kind == "vlan":
            if circuit_vlan not in (None, vlan := values[0]):
                criterion.raise_error(f"matches VLAN {vlan[:60]}, but its attachment circuit has VLAN {circuit_vlan}")
        elif kind in _PREFIXES:
            try:
                # TeraFlowSDN writes a prefix with its host bits set.
                match[_PREFIXES[kind]] = str(ip_interface(values[0]).network)
            except ValueError:
                criterion.raise_error(f"{kind} {values[0][:60]!r} is not an IPv4 or IPv6 prefix")
        elif kind == "dscp":
            match["dscp"] = _DSCP_BY_NAME.get(values[0].upper(), values[0])
        else:
            protocol, field = _PORTS[kind]
            match[field] = values[0]
            if match.setdefault("protocol", protocol) != protocol:
                criterion.raise_error("matches both TCP and UDP ports")
    hosts = {
        field: str(match.pop(field)).removesuffix("/32")
        for field in _PREFIXES.values()
        if not vlan and (prefix := str(match.get(field))).endswith("/32") and "." in prefix
    }
    is_hub = strip_module_prefix(criterion.get_value("connection-group-sdp-role")) == "hub-role"
    parsed_match = TrafficMatch.parse(match, criterion.path)
    return Criterion(vlan, hosts.get("source_prefix"), hosts.get("destination_prefix"), parsed_match, is_hub)
