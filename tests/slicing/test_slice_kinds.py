"""The lifecycle of graph, multipoint, VLAN, prefix and asymmetric slices."""

import pytest

from ryu_dcbns.model.decision import AdmissionRejectedError
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.slicing import events
from tests.support.invariants import check_invariants
from tests.support.simulated import SimulatedHarness

MESH = "a-b b-c c-d d-a a-e e-c b-e d-e"
UDP = {"protocol": "udp"}


def build_star(function=None, mbps=10):
    """Two sites, each linked to one node that the solver places."""
    nodes = [
        {"id": "left", "endpoint": "ha"},
        {"id": "right", "endpoint": "hc"},
        {"id": "hub", "cpu": 1, "function": function},
    ]
    return {
        "nodes": nodes,
        "links": [{"source": end, "target": "hub", "bandwidth_mbps": mbps} for end in ("left", "right")],
    }


def build_vlan(node, vlan, port=9):
    return {"node": node, "port": port, "vlan": vlan}


def test_a_graph_has_an_address_for_each_link_and_a_server_for_each_plain_node():
    harness = SimulatedHarness(MESH, hosts="ac", servers="e")
    graph = harness.submit_request(**build_star())
    assert (graph.hosts["hub"].name, len(set(graph.link_addresses))) == ("se", 2)
    links = [{"source": "left", "target": "right", "bandwidth_mbps": 1}, *build_star(mbps=20)["links"]]
    changed = harness.update_slice(graph.id, links=links)
    assert changed.link_addresses[1:] == graph.link_addresses and len(set(changed.link_addresses)) == 3
    assert changed.embedding.link_mapping[1:] == graph.embedding.link_mapping
    with pytest.raises(AdmissionRejectedError, match=graph.id):
        harness.create_slice("ha", "hc")


def test_a_failure_moves_only_the_virtual_link_that_it_hit(make_harness):
    harness = make_harness(MESH, hosts="ac", servers="bde")
    graph = harness.submit_fields(**build_star())
    harness.links[graph.embedding.link_mapping[0].links[0]].set_state(False)
    harness.advance_clock(1)
    moved = harness.get_slice(graph)
    assert (moved.hosts, moved.link_addresses) == (graph.hosts, graph.link_addresses)
    assert moved.allocation[0] != graph.allocation[0] and moved.allocation[1] == graph.allocation[1]
    check_invariants(harness)


@pytest.mark.parametrize(
    "fields",
    [build_star("firewall"), {"source": "ha", "destination": "hc", "bandwidth_mbps": 1, "functions": ["firewall"]}],
)
def test_a_running_function_moves_only_when_its_node_fails(fields):
    harness = SimulatedHarness(MESH, hosts="ac")
    harness.controller.dispatch_event(events.FunctionsChanged(frozenset("bde")))
    slice_ = harness.submit_request(**fields)
    (node_id,) = slice_.spec.functions
    node = slice_.embedding.node_mapping[node_id]
    assert node in "bde"
    harness.toggle_element(slice_.embedding.link_mapping[0].links[0])
    moved = harness.slices[slice_.id].embedding
    assert (moved.node_mapping, moved.link_mapping[1]) == (
        slice_.embedding.node_mapping,
        slice_.embedding.link_mapping[1],
    )
    harness.toggle_element(node)
    assert harness.slices[slice_.id].embedding.node_mapping[node_id] in set("bde") - {node}


def test_a_protected_graph_fails_over_and_regains_its_backups():
    harness = SimulatedHarness(MESH, hosts="ac", servers="e")
    graph = harness.submit_request(**build_star(), protected=True)
    harness.toggle_element(graph.embedding.link_mapping[0].links[0])
    harness.advance_clock(2)
    embedding = harness.slices[graph.id].embedding
    assert embedding.link_mapping == (graph.embedding.backups[0], graph.embedding.link_mapping[1])
    assert embedding.backups.keys() == {0, 1}


def test_a_multipoint_slice_preempts_and_is_preempted_whole():
    harness = SimulatedHarness("a-b b-c b-d", hosts="acd")
    chain = harness.create_slice("ha", "hd", 60, direct=False)
    sites = harness.submit_request(endpoints=["ha", "hc", "hd"], bandwidth_mbps=60, priority=1, preempt=True)
    assert harness.slices[chain.id].state == "degraded"
    harness.create_slice("hc", "hd", 60, priority=2, preempt=True)
    assert harness.slices[sites.id].embedding is None


def test_opposite_asymmetric_slices_share_a_link():
    harness = SimulatedHarness("a-b b-c")
    harness.create_slice("a", "c", 90, reverse_bandwidth_mbps=10)
    with pytest.raises(AdmissionRejectedError) as error:
        harness.create_slice("c", "a", 90, reverse_bandwidth_mbps=20)
    assert error.value.rejection.would_fit == {"reverse_bandwidth_mbps": 10}
    harness.create_slice("c", "a", 90, reverse_bandwidth_mbps=10)
    assert harness.manager.ledger.get_residual().free_mbps.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("first", "second", "is_allowed"),
    [
        (("ha", "hb", None), ("hb", "ha", UDP), True),
        (("ha", "hb", UDP), ("ha", "hb", {"dscp": 46}), False),
        (("ha", "hb", UDP | {"source_port": 5}), ("hb", "ha", UDP | {"destination_port": 5}), False),
        (("ha", "hb", {"source_prefix": "10.45.0.0/16"}), ("ha", "hb", None), True),
        (("ha", "hb", {"source_prefix": "10.45.0.0/16"}), ("hb", "ha", {"destination_prefix": "10.45.1.0/24"}), True),
        (("ha", "hb", UDP | {"source_prefix": "10.45.0.0/16"}), ("ha", "hb", {"source_prefix": "10.45.1.0/24"}), False),
        (("ha", "hb", UDP | {"source_prefix": "10.0.0.0/8"}), ("hb", "ha", None), False),
        (("ha", "hb", None), ("ha", "hb", UDP | {"source_prefix": "10.0.0.0/8"}), False),
        (("ha", "hb", {"destination_prefix": "9.0.0.0/8"}), ("ha", "hc", {"destination_prefix": "9.0.0.0/8"}), False),
        (("ha", "hb", {"source_prefix": "fd00::/64"}), ("ha", "hc", {"source_prefix": "fd00::/64"}), True),
        (("ha", "hb", {"source_prefix": "fd00::/64"}), ("ha", "hb", {"destination_prefix": "fd01::/64"}), False),
        ((build_vlan("a", 5), build_vlan("b", 6), None), (build_vlan("a", 6), build_vlan("b", 5), None), True),
        ((build_vlan("a", 5), build_vlan("b", 6), None), (build_vlan("b", 6), build_vlan("a", 5), UDP), True),
        ((build_vlan("a", 5), build_vlan("b", 6), None), (build_vlan("b", 6), build_vlan("a", 5), None), False),
        ((build_vlan("a", 5), build_vlan("b", 6), None), (build_vlan("c", 5), build_vlan("b", 6), UDP), False),
    ],
)
def test_matches_must_be_nested_or_disjoint(first, second, is_allowed):
    harness = SimulatedHarness("a-b b-c", hosts="abc")
    existing = harness.create_slice(*first[:2], match=first[2])
    if not is_allowed:
        with pytest.raises(AdmissionRejectedError, match=existing.id):
            harness.create_slice(*second[:2], match=second[2])
        harness.run_command(events.DeleteSlice(existing.id))
    assert harness.create_slice(*second[:2], match=second[2]).state == "active"


def test_a_tenant_cannot_take_traffic_out_of_anothers_slice_or_learn_its_id():
    harness = SimulatedHarness("a-b", hosts="ab")
    harness.create_slice("ha", "hb", 80, id="secret", tenant="one")
    with pytest.raises(AdmissionRejectedError, match=r"^another tenant's slice already carries"):
        harness.create_slice("ha", "hb", match=UDP, tenant="two")
    harness.create_slice("ha", "hb", 80, id="urgent", tenant="two", direct=False, priority=1, preempt=True)
    (event,) = (event for event in harness.events if event.kind == "preempted")
    assert (event.message, event.tenant) == ("preempted by another tenant's slice", "one")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"source": build_vlan("a", 5, 2), "destination": "hc"}, "only to another VLAN endpoint"),
        ({"source": build_vlan("a", 5, 2), "destination": build_vlan("a", 5, 2)}, "the same VLAN"),
        ({"source": build_vlan("a", 5, 1), "destination": build_vlan("c", 5, 2)}, "leads to another switch"),
        ({"source": build_vlan("a", 5, 77), "destination": build_vlan("c", 5, 2)}, "has no port 77"),
        ({"source": build_vlan("z", 5), "destination": build_vlan("c", 5, 2)}, "there is no node 'z'"),
        ({"source": "ha", "cpu": 1, "match": {"source_prefix": "9.0.0.0/8"}}, "named endpoints"),
        ({"endpoints": ["ha", "hb", "hc"], "protected": True}, "cannot be protected"),
        ({"endpoints": ["ha", "10.0.0.1", "hc"]}, "the same host"),
        ({"source": "ha", "destination": "hc", "availability": 0.9, "protected": True}, "cannot be protected"),
    ],
)
def test_what_the_switches_cannot_carry_is_invalid(make_harness, fields, message):
    with pytest.raises(InvalidInputError, match=message):
        make_harness("a-b b-c", hosts="abc").submit_fields(bandwidth_mbps=1, **fields)


def test_a_vlan_slice_is_degraded_while_its_port_is_down(make_harness):
    harness = make_harness("a-b", hosts="ab")
    slice_ = harness.create_slice(build_vlan("a", 5, 2), build_vlan("b", 6, 2))
    for is_up, expected_state in ((False, "degraded"), (True, "active")):
        harness.switches["b"].set_port(2, is_up)
        harness.advance_clock(1)
        assert harness.get_slice(slice_).state == expected_state
        check_invariants(harness)
