import eventlet
import pytest

from ryu_dcbns.model.decision import AdmissionRejectedError
from ryu_dcbns.model.errors import InvalidInputError, NotFoundError, UnavailableError
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.openflow.pipeline import installer
from tests.support.fake_switch import ofp
from tests.support.invariants import check_invariants

SQUARE = "a-b b-c a-d d-c"


def build_request(**fields):
    return SliceRequest.parse({"type": "embb", "source": "ha", "destination": "hc", "bandwidth_mbps": 10} | fields)


@pytest.mark.parametrize("policy", ["dcb", "paper", "shortest"])
def test_slice_forwards_metered_packets_in_both_directions_until_deleted(make_harness, policy):
    harness = make_harness("a-b b-c c-d d-e e-f", hosts="ab", policy=policy)
    slice_ = harness.create_slice("ha", "hb", 30, cpu=[4])
    assert harness.get_free_mbps("a-b") == 70
    check_invariants(harness)
    harness.run_to_completion(harness.controller.delete_slice, slice_.id)
    assert harness.controller.manager.ledger.is_empty
    assert harness.send_through_slice(slice_) is None
    check_invariants(harness)


def test_slice_without_destination_ends_at_a_server(make_harness):
    harness = make_harness("a-b b-c c-d", hosts="a", servers="c")
    slice_ = harness.create_slice("ha", cpu=[1, 1])
    assert (slice_.destination.name, slice_.placement.function_nodes[-1]) == ("sc", "c")
    check_invariants(harness)


def test_a_route_of_one_node_is_metered(make_harness):
    harness = make_harness("a-b", hosts="a", servers="a")
    assert harness.create_slice("a", cpu=1).placement.route == ("a",)
    check_invariants(harness)


def test_a_route_may_cross_a_link_twice(make_harness):
    harness = make_harness("a-b b-c b-d", hosts="ac")
    slice_ = harness.create_slice("ha", "hc", cpu=[1, 1, 1, 1])
    assert slice_.placement.route_links.count("b-d") == 2
    assert harness.get_free_mbps("b-d") == 80
    check_invariants(harness)


def test_parallel_links_keep_their_own_capacity(make_harness):
    harness = make_harness("a-c:10 a-c:50", hosts="ac")
    assert harness.create_slice("ha", "hc", 45).placement.route_links == ("a-c~2",)
    assert harness.create_slice("ha", "hc", 10, direct=False).placement.route_links == ("a-c",)
    check_invariants(harness)


def test_concurrent_requests_never_overbook(make_harness):
    harness = make_harness(SQUARE, hosts="ac")
    tasks = [
        harness.spawn_task(harness.submit_request, build_request(bandwidth_mbps=30, direct=False)) for _ in range(20)
    ]
    results = [harness.wait_for_task(task) for task in tasks]
    assert sum(isinstance(result, AdmissionRejectedError) for result in results) == 14
    assert len({slice_.address for slice_ in harness.slices.values()}) == 6
    check_invariants(harness)


def test_rejection_names_the_link_and_the_bandwidth_that_would_fit(make_harness):
    harness = make_harness("a-b b-c:20", hosts="ac")
    with pytest.raises(AdmissionRejectedError, match="b-c") as rejection:
        harness.create_slice("ha", "hc", 30)
    assert rejection.value.rejection.would_fit["bandwidth_mbps"] == 20
    assert harness.create_slice("ha", "hc", 20).state == "active"


@pytest.mark.parametrize("switch", "abc")
@pytest.mark.parametrize("message", [ofp.OFPT_FLOW_MOD, ofp.OFPT_METER_MOD])
def test_switch_error_rolls_back_the_transaction(make_harness, switch, message):
    harness = make_harness("a-b b-c", hosts="ac")
    harness.switches[switch].reject_next = message
    with pytest.raises(UnavailableError, match=f"switch {switch} rejected"):
        harness.create_slice("ha", "hc")
    assert harness.controller.manager.ledger.is_empty
    assert harness.store.load_slices() == []
    check_invariants(harness)
    harness.create_slice("ha", "hc")
    check_invariants(harness)


def test_blocked_switch_does_not_delay_requests_on_other_switches(make_harness):
    harness = make_harness("a-b b-c c-d", hosts="abcd")
    harness.connections["d"].is_blocked = True
    blocked_task, started_at = (
        harness.spawn_task(harness.submit_request, build_request(source="hc", destination="hd")),
        harness.now,
    )
    harness.run_until_idle()
    assert harness.create_slice("ha", "hb").state == "active"
    assert harness.now == started_at
    assert "switch d did not confirm" in str(harness.wait_for_task(blocked_task))
    harness.connections["d"].is_blocked = False
    harness.advance_clock(2)
    assert len(harness.slices) == 1
    check_invariants(harness)


def create_slice_during_pending_install(make_harness, monkeypatch, delay_s):
    harness = make_harness("a-b b-c c-d", hosts="abcd")
    monkeypatch.setattr(installer, "GROUP_COMMIT_DELAY_S", delay_s)
    harness.connections["d"].is_blocked = True
    for source, destination in (("hc", "hd"), ("ha", "hb")):
        unblocked_task = harness.spawn_task(
            harness.submit_request, build_request(source=source, destination=destination)
        )
    harness.run_until_idle()
    return harness, unblocked_task


def test_a_pending_install_joins_the_group_commit(make_harness, monkeypatch):
    (harness, unblocked_task), statements = create_slice_during_pending_install(make_harness, monkeypatch, 1000), []
    assert not unblocked_task.dead
    harness.store._db.set_trace_callback(statements.append)
    harness.connections["d"].is_blocked = False
    harness.run_until_idle()
    assert unblocked_task.dead
    assert (len(harness.store.load_slices()), statements.count("COMMIT")) == (2, 1)


def test_commit_does_not_wait_for_a_blocked_switch(make_harness, monkeypatch):
    harness, unblocked_task = create_slice_during_pending_install(make_harness, monkeypatch, 0.002)
    with eventlet.Timeout(10):
        unblocked_task.wait()
    assert [slice_.source.name for slice_ in harness.store.load_slices()] == ["ha"]


def test_a_slice_expires(make_harness):
    harness = make_harness(SQUARE, hosts="ac")
    slice_ = harness.create_slice("ha", "hc", lifetime_s=5)
    harness.advance_clock(4.9)
    assert harness.send_through_slice(slice_)
    harness.advance_clock(0.2, step=0.05)
    assert harness.controller.manager.ledger.is_empty
    assert harness.store.load_slices() == []
    check_invariants(harness)
    with pytest.raises(NotFoundError):
        harness.run_to_completion(harness.controller.delete_slice, slice_.id)


def test_concurrent_requests_with_one_id_reserve_once(make_harness):
    harness = make_harness("a-c", hosts="ac")
    tasks = [harness.spawn_task(harness.submit_request, build_request(id="mine")) for _ in range(3)]
    assert [bool(harness.wait_for_task(task).decision) for task in tasks] == [True, False, False]
    assert harness.get_free_mbps("a-c") == 90
    with pytest.raises(AdmissionRejectedError, match="exists with other terms"):
        harness.create_slice("ha", "hc", 11, id="mine")


def test_dry_run_has_no_side_effects_and_predicts_the_placement(make_harness):
    harness = make_harness(SQUARE, hosts="ac", policy="dcb")
    change_count = sum(switch.changes for switch in harness.switches.values())
    plan = harness.run_to_completion(harness.plan_slice, build_request(cpu=[2]))
    assert harness.controller.manager.ledger.is_empty
    assert sum(switch.changes for switch in harness.switches.values()) == change_count
    assert harness.create_slice("ha", "hc", cpu=[2]).placement == plan.slice.placement


def test_direct_traffic_belongs_to_one_slice(make_harness):
    harness = make_harness(SQUARE, hosts="ac")
    web = harness.create_slice("ha", "hc", 10, match={"protocol": "udp", "destination_port": 80})
    with pytest.raises(AdmissionRejectedError, match=web.id):
        harness.create_slice("hc", "ha", match={"protocol": "udp", "source_port": 80})
    with pytest.raises(AdmissionRejectedError, match=web.id):
        harness.create_slice("ha", "hc", match={"dscp": 10})
    other = harness.create_slice("ha", "hc", 20, match={"protocol": "udp", "destination_port": 81, "dscp": 46})
    assert harness.send_through_slice(web, direct=True, ports=(5, 80)).meters == [10_000]
    assert harness.send_through_slice(web, direct=True, reply=True, ports=(80, 5)).meters == [10_000]
    assert harness.send_through_slice(other, direct=True, ports=(5, 81), dscp=46).meters == [20_000]
    assert harness.send_through_slice(other, reply=True, ports=(81, 5)).meters == [20_000]
    assert harness.send_best_effort("ha", "hc")
    for direct in (True, False):
        assert 10_000 not in harness.send_through_slice(web, direct=direct, ports=(5, 82)).meters


@pytest.mark.parametrize(
    ("source", "expected_error"),
    [
        ("10.0.0.99", "unknown host 10.0.0.99"),
        ("hx", "unknown host or node 'hx'"),
        ("b", "node b has no known host"),
        ("hc", "same host"),
        ("a", "node a has several hosts"),
    ],
)
def test_invalid_endpoint_is_named_in_the_error(make_harness, source, expected_error):
    harness = make_harness("a-b b-c", hosts="c", servers="a")
    second_host = harness.add_host("second", "a", "10.0.0.50")
    second_host.send(second_host.build_arp_request("10.0.0.1"))
    harness.run_until_idle()
    with pytest.raises(InvalidInputError, match=expected_error):
        harness.create_slice(source, "hc")
    assert harness.controller.manager.ledger.is_empty


def test_endpoint_resolves_by_name_ip_mac_or_node(make_harness):
    harness = make_harness("a-c", hosts="ac", servers="a")
    host = harness.hosts["ha"]
    for name in ("ha", host.ip, host.mac.upper().replace(":", "-"), "a"):
        assert harness.create_slice(name, "c", 1, direct=False).source.ip == host.ip


def test_multiple_slices_are_created_atomically(make_harness):
    harness = make_harness("a-c", hosts="ac")
    with pytest.raises(AdmissionRejectedError):
        harness.run_to_completion(
            harness.controller.create_slices, [build_request(bandwidth_mbps=60, direct=False)] * 2
        )
    assert harness.controller.manager.ledger.is_empty
    check_invariants(harness)


def test_link_without_free_vlan_tags_is_avoided(make_harness, monkeypatch):
    monkeypatch.setattr("ryu_dcbns.model.ledger.VLAN_IDS", range(1, 35))
    harness = make_harness("a-c a-b b-c", hosts="ac", policy="shortest")
    lengths = [len(harness.create_slice("ha", "hc", 1, direct=False).placement.route_links) for _ in range(3)]
    assert lengths == [1, 1, 2]


def test_generated_id_does_not_collide_with_a_client_id(make_harness):
    harness = make_harness("a-b", hosts="ab")
    first = harness.create_slice("ha", "hb", direct=False)
    next_id = f"s-{int(first.id[2:], 16) + 1:010x}"
    chosen = harness.create_slice("ha", "hb", direct=False, id=next_id)
    assert harness.create_slice("ha", "hb", direct=False).id not in (first.id, next_id)
    assert harness.get_slice(chosen) == chosen
