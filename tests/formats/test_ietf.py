import copy
import itertools
from pathlib import Path

import pytest

from ryu_dcbns.formats import load_network, read_document
from ryu_dcbns.formats.ietf import is_ietf, parse_ietf_requests
from ryu_dcbns.model.classifier import TrafficMatch
from ryu_dcbns.model.connection import Endpoint
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.model.view import NetworkSnapshot, SwitchTopology

EXAMPLE = read_document(Path(__file__).parents[2] / "examples" / "ietf-slice.json")


def make_policy(*bounds, **others):
    entries = [
        {"metric-type": f"ietf-network-slice-service:{metric}", "bound": bound, "metric-unit": unit}
        for metric, bound, unit in bounds
    ]
    return {"service-slo-sle-policy": {"slo-policy": {"metric-bound": entries, **others}}}


def make_criteria(**matches):
    kinds = [{"type": kind.replace("_", "-"), "value": [value]} for kind, value in matches.items()]
    criterion = {"index": 1, "match-type": kinds, "target-connection-group-id": "line"}
    return {"service-match-criteria": {"match-criterion": [criterion]}}


def make_circuit(port, vlan=None):
    tags = {"ac-tags": {"ac-tag": [{"tag-type": "ietf-nss:vlan-id", "tag-type-value": [vlan]}]}} if vlan else {}
    return {"attachment-circuits": {"attachment-circuit": [{"id": "uplink", "ac-tp-id": str(port), **tags}]}}


def make_multipoint_document(group, hub=None):
    sdps = [{"id": node, "node-id": node, **make_criteria(dscp="EF")} for node in ("a1", "a2", "a3")]
    for sdp in sdps:
        role = "hub-role" if sdp["id"] == hub else "spoke-role"
        sdp["service-match-criteria"]["match-criterion"][0]["connection-group-sdp-role"] = f"ietf-vpn-common:{role}"
    groups = {"connection-group": [{"id": "line", **group}]}
    return {"id": "factory", "slo-sle-template": "mmtc", "sdps": {"sdp": sdps}, "connection-groups": groups}


def make_document(service=(), group=(), construct=(), sender=(), receiver=(), second=None):
    full_document = copy.deepcopy(EXAMPLE)
    (entry,) = next(iter(full_document.values()))["slice-service"]
    (line,) = entry["connection-groups"]["connection-group"]
    constructs = line["connectivity-construct"]
    parts = (entry, line, constructs[0], *entry["sdps"]["sdp"])
    for part, change in zip(parts, (service, group, construct, sender, receiver), strict=True):
        part.update(change)
    constructs += [{"id": 2, **second}] if second else []
    return full_document


def parse_sla(**changes):
    (request,) = parse_ietf_requests(make_document(**changes))
    return request.type, request.bandwidth_mbps, request.max_rtt_ms


def test_the_example_document_compiles_to_one_request():
    assert is_ietf(EXAMPLE)
    assert not is_ietf({"type": "embb"})
    assert parse_ietf_requests(EXAMPLE) == [
        SliceRequest(id="robot-arm", type="urllc", source="a1", destination="a4", bandwidth_mbps=5, max_rtt_ms=8)
    ]


def test_lower_levels_override_bounds():
    faster = make_policy(("one-way-bandwidth", "2", "Gbps"))
    assert parse_sla(group=faster) == ("urllc", 2000, 8)
    assert parse_sla(construct=faster | {"service-slo-sle-policy-override": "full-override"}) == ("embb", 2000, None)
    assert parse_sla(construct=make_policy(("one-way-delay-maximum", "0", "milliseconds"))) == ("embb", 5, None)
    assert parse_sla(construct=make_policy(("two-way-delay-maximum", 1500, "microseconds"))) == ("urllc", 5, 1.5)
    assert parse_sla(construct=make_policy(("one-way-packet-loss", "0", "percentage"), mtu=1500)) == ("urllc", 5, 8)


@pytest.mark.parametrize("mtu", [1500, 1514, 1518])
def test_mtu_is_a_layer_2_length(mtu):
    circuits = {"attachment-circuits": {"attachment-circuit": [{"id": "1", "mtu": mtu}]}}
    assert parse_sla(group=make_policy(mtu=mtu), sender=circuits) == ("urllc", 5, 8)


def test_a_tag_or_a_profile_determines_the_type():
    tags = {"service-tags": {"tag-type": [{"tag-type": "ietf-nss:service", "tag-type-value": ["L3", "mMTC"]}]}}
    assert parse_sla(service=tags) == ("mmtc", 5, 8)
    assert parse_sla(service={"slo-sle-template": "embb"}) == ("embb", 20, 100)


def test_opposite_directions_are_one_slice_with_their_own_rates_and_the_lower_delay():
    reverse_construct = {"p2p-sender-sdp": "console", "p2p-receiver-sdp": "arm"}
    reverse_construct |= make_policy(("one-way-bandwidth", "9", "Mbps"), ("one-way-delay-maximum", "20", "ms"))
    (request,) = parse_ietf_requests(make_document(second=reverse_construct))
    assert (request.bandwidth_mbps, request.reverse_bandwidth_mbps, request.max_rtt_ms) == (5, 9, 8)


def test_two_connections_in_the_same_direction_are_two_slices():
    requests = parse_ietf_requests(make_document(second={"p2p-sender-sdp": "arm", "p2p-receiver-sdp": "console"}))
    assert [request.id for request in requests] == ["robot-arm.line.1", "robot-arm.line.2"]


def test_criteria_determine_the_hosts_and_the_match():
    sender = make_criteria(source_ip_prefix="10.0.0.1/32", destination_tcp_port="80", dscp=46)
    receiver = make_criteria(source_tcp_port="80", dscp=46) | {"sdp-ip-address": ["10.0.0.2"]}
    (request,) = parse_ietf_requests(make_document(sender=sender, receiver=receiver))
    assert (request.source, request.destination) == ("10.0.0.1", "10.0.0.2")
    assert request.match.model_dump(exclude_none=True) == {"protocol": "tcp", "destination_port": 80, "dscp": 46}


def test_vlans_prefixes_and_ports_combine():
    sender = make_criteria(
        vlan="7", source_ip_prefix="10.45.0.9/16", destination_ip_prefix="10.9.0.1/32", source_udp_port="2152"
    )
    receiver = make_criteria(
        source_ip_prefix="10.9.0.1/32", destination_ip_prefix="10.45.0.0/16", destination_udp_port="2152"
    )
    document = make_document(sender=sender | make_circuit(3), receiver=receiver | make_circuit(4, vlan=8))
    (request,) = parse_ietf_requests(document)
    assert (str(request.source), str(request.destination)) == ("a1:3.7", "a4:4.8")
    assert request.match == TrafficMatch(
        protocol="udp", source_port=2152, source_prefix="10.45.0.0/16", destination_prefix="10.9.0.1/32"
    )


@pytest.mark.parametrize("prefix", ["10.45.0.0/16", "2001:db8::/32"])
def test_a_prefix_is_behind_the_host_of_its_sdp(prefix):
    sender = make_criteria(source_ip_prefix=prefix) | {"sdp-ip-address": ["10.0.0.1"]}
    (request,) = parse_ietf_requests(make_document(sender=sender))
    assert (request.source, request.match) == ("10.0.0.1", TrafficMatch(source_prefix=prefix))


@pytest.mark.parametrize(
    ("bound", "expected"),
    [
        ({"metric-type": "one-way-packet-loss", "bound": 2}, 0.02),
        ({"metric-type": "two-way-packet-loss", "bound": "1", "percentile-value": "99"}, 0.005),
        ({"metric-type": "two-way-packet-loss", "percentile-value": "0.02"}, 0.0001),
    ],
)
def test_a_loss_bound_becomes_max_loss(bound, expected):
    policy = {"service-slo-sle-policy": {"slo-policy": {"metric-bound": [bound | {"metric-unit": "percentage"}]}}}
    assert parse_ietf_requests(make_document(construct=policy))[0].max_loss == pytest.approx(expected)


def test_service_functions_are_chained_in_order():
    def make_chain(*functions):
        constraints = {"path-constraints": {"service-functions": {"service-function": list(functions)}}}
        return {"service-slo-sle-policy": {"sle-policy": constraints}}

    chain = make_chain({"id": "firewall", "cpu": "0.5"}, {"id": "counter", "cpu": 2})
    (request,) = parse_ietf_requests(make_document(service=chain))
    assert (request.functions, request.cpu) == (["firewall", "counter"], [0.5, 2])
    reverse = {"p2p-sender-sdp": "console", "p2p-receiver-sdp": "arm"} | make_chain({"id": "capture"})
    with pytest.raises(InvalidInputError, match="different service-functions"):
        parse_ietf_requests(make_document(construct=chain, second=reverse))


@pytest.mark.parametrize(
    ("group", "hub", "endpoints", "connectivity"),
    [
        ({}, None, "a1 a2 a3", "any-to-any"),
        ({"connectivity-type": "ietf-vpn-common:hub-spoke"}, "a2", "a2 a1 a3", "hub-and-spoke"),
        (
            {"connectivity-construct": [{"id": 1, "p2mp-sender-sdp": "a3", "p2mp-receiver-sdp": ["a1", "a2"]}]},
            None,
            "a3 a1 a2",
            "hub-and-spoke",
        ),
    ],
)
def test_multipoint_constructs(group, hub, endpoints, connectivity):
    (request,) = parse_ietf_requests(make_multipoint_document(group, hub))
    assert (request.endpoints, request.connectivity) == (endpoints.split(), connectivity)
    assert (request.bandwidth_mbps, request.match.dscp) == (1, 46)


def test_a_multipoint_slice_meets_the_strictest_objectives_of_its_sdps():
    sdps = [{"sdp-id": "a1"}, {"sdp-id": "a2", **make_policy(("one-way-bandwidth", "7", "Mbps"))}, {"sdp-id": "a3"}]
    document = make_multipoint_document({"connectivity-construct": [{"id": 1, "a2a-sdp": sdps}]})
    assert parse_ietf_requests(document)[0].bandwidth_mbps == 7
    with pytest.raises(InvalidInputError, match="hub-spoke with 0 hubs"):
        parse_ietf_requests(make_multipoint_document({"connectivity-type": "hub-spoke"}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"construct": make_policy(("two-way-packet-loss", "1", "ms"))}, "should be percentage"),
        ({"construct": make_policy(("one-way-packet-loss", "101", "percentage"))}, "more than 100%"),
        ({"group": make_policy(("one-way-delay-variation-maximum", "1", "ms"))}, "delay-variation"),
        ({"group": make_policy(("one-way-bandwidth", "0", "Mbps"))}, "unbounded"),
        ({"group": make_policy(("one-way-bandwidth", "5", "MBps"))}, "MBps"),
        ({"group": make_policy(("one-way-bandwidth", "-5", "Mbps"))}, "0 or more"),
        ({"group": make_policy(availability="five-nines")}, "availability"),
        ({"group": make_policy(mtu=1519)}, "mtu 1519"),
        ({"group": {"service-slo-sle-policy": {"sle-policy": {"security": ["encryption"]}}}}, "encryption"),
        ({"group": {"connectivity-type": "ietf-vpn-common:hub-spoke-disjoint"}}, "hub-spoke-disjoint"),
        ({"construct": {"p2mp-sender-sdp": "arm"}}, "two or more SDPs"),
        ({"construct": {"p2p-receiver-sdp": "nobody"}}, "no sdp 'nobody'"),
        ({"sender": make_criteria(vlan="21")}, "VLAN 21 without a port"),
        ({"sender": make_criteria(source_ip_prefix="10.0.0.0/33")}, "not an IPv4 or IPv6 prefix"),
        ({"sender": make_criteria(label="7")}, "match-type label"),
        ({"sender": make_circuit(3, 100) | make_criteria(vlan="101")}, "circuit has VLAN 100"),
        ({"service": {"service-tags": {"tag-type": [{"tag-type": "service", "value": ["L2"]}]}}}, "between VLANs"),
        ({"sender": make_criteria(dscp=1), "receiver": make_criteria(dscp=2)}, "mirror"),
        ({"sender": {"incoming-qos-policy": {"qos-policy-name": "gold"}}}, "incoming-qos-policy"),
        ({"service": {"test-only": [None]}}, "test-only"),
        ({"service": {"status": {"admin-status": {"status": "admin-down"}}}}, "admin-down"),
        ({"service": {"slo-sle-template": "gold"}}, "'gold' is not in the document"),
        ({"service": {"vendor:magic": 1}}, r"magic in slice-service\[robot-arm\]"),
    ],
)
def test_an_unsupported_node_is_rejected_by_name(changes, message):
    with pytest.raises(InvalidInputError, match=message):
        parse_ietf_requests(make_document(**changes))


def test_a_host_must_be_on_the_node_that_the_document_names():
    host = Endpoint("h1", "10.0.0.1", "02:00:00:00:00:01", "a2", (1, 1), "user")
    snapshot = NetworkSnapshot(SwitchTopology(Topology(load_network("demo"))), {host.ip: host})
    circuit = {"id": "1", "ac-tp-id": "200", "mtu": 1500, "sdp-peering": {"peer-sap-id": "theirs"}}
    sender = {"sdp-ip-address": [host.ip], "attachment-circuits": {"attachment-circuit": [circuit]}}
    for node in ("a2", "the customer's site"):
        assert parse_ietf_requests(make_document(sender=sender | {"node-id": node}), snapshot)[0].source == host.ip
    with pytest.raises(InvalidInputError, match=r"node-id a1 .* is on node a2"):
        parse_ietf_requests(make_document(sender=sender), snapshot)


def test_only_referenced_templates_are_validated():
    full_document = make_document()
    templates = next(iter(full_document.values()))["slo-sle-templates"]["slo-sle-template"]
    templates.append({"id": "strict", "slo-policy": {"availability": "six-nines"}})
    assert len(parse_ietf_requests(full_document)) == 1
    templates[0]["template-ref"] = "strict"
    with pytest.raises(InvalidInputError, match="availability"):
        parse_ietf_requests(full_document)
    templates[1]["template-ref"] = "control-loop"
    with pytest.raises(InvalidInputError, match="cycle"):
        parse_ietf_requests(full_document)


def list_slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from list_slots(value[key])


# The fields of the request that the value of each key may affect.
FIELDS_BY_KEY = {
    "id": {"id"},
    "node-id": {"source", "destination"},
    **dict.fromkeys(
        ("bound", "metric-bound", "slo-policy", "slo-sle-template"), frozenset({"type", "bandwidth_mbps", "max_rtt_ms"})
    ),
    **dict.fromkeys(("service-match-criteria", "match-criterion", "match-type", "value", 0), frozenset({"match"})),
}
INVALID_VALUES = [None, "", "x", 0, -1, 1e300, True, [], {}, [[]], [{}], {"id": {}}]


def test_a_corrupted_document_is_rejected_or_changes_only_the_corrupted_field():
    original = make_document(sender=make_criteria(dscp=1))
    (expected,) = parse_ietf_requests(original)
    accepted_keys = set()
    for index, value in itertools.product(range(len(list(list_slots(original)))), INVALID_VALUES):
        corrupted = copy.deepcopy(original)
        parent, key = list(list_slots(corrupted))[index]
        parent[key] = value
        try:
            (request,) = parse_ietf_requests(corrupted)
        except InvalidInputError:
            continue
        changed_fields = {name for name, value in request if value != getattr(expected, name)}
        assert changed_fields <= FIELDS_BY_KEY.get(key, set()), (key, value)
        accepted_keys.add(key)
    assert accepted_keys >= {"id", "node-id", "bound"}
    assert accepted_keys.isdisjoint({"slice-service", "sdps", "p2p-sender-sdp", "metric-unit"})
