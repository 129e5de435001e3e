"""An active and a standby dataplane that share fake switches."""

import struct
from functools import partial
from types import SimpleNamespace

import pytest
from os_ken.ofproto import ofproto_v1_3 as ofp

from ryu_dcbns.openflow.connection.role import ControllerRole
from ryu_dcbns.openflow.dataplane import OpenFlowDataplane
from tests.support.fake_switch import OpenFlowError

WRITE_TYPES = {ofp.OFPT_PACKET_OUT, ofp.OFPT_FLOW_MOD, ofp.OFPT_GROUP_MOD, ofp.OFPT_METER_MOD}


def add_role_support(switch):
    """Return the state of the role of the switch's one connection. Setting `role` imitates another master."""
    state = SimpleNamespace(role=ofp.OFPCR_ROLE_EQUAL, generation_id=None, write_count=0)
    handle_message = switch._handle_message

    def handle_with_role(message_type, xid, body):
        if message_type == ofp.OFPT_ROLE_REQUEST:
            role, generation_id = struct.unpack("!I4xQ", body)
            if role != ofp.OFPCR_ROLE_NOCHANGE:
                if generation_id < (state.generation_id or 0):
                    raise OpenFlowError(ofp.OFPET_ROLE_REQUEST_FAILED, ofp.OFPRRFC_STALE)
                state.role, state.generation_id = role, generation_id
            reported_id = 2**64 - 1 if state.generation_id is None else state.generation_id
            switch._send_message(ofp.OFPT_ROLE_REPLY, xid, struct.pack("!I4xQ", state.role, reported_id))
            return
        state.write_count += message_type in WRITE_TYPES
        if message_type in WRITE_TYPES and state.role == ofp.OFPCR_ROLE_SLAVE:
            raise OpenFlowError(ofp.OFPET_BAD_REQUEST, ofp.OFPBRC_IS_SLAVE)
        handle_message(message_type, xid, body)

    switch._handle_message = handle_with_role
    return state


@pytest.fixture(params=[None, 7], ids=["first_election", "later_election"])
def standby(request, make_harness, monkeypatch):
    """A harness whose controller has replaced the one that created `standby.slice`."""
    harness = make_harness("a-b b-c a-c", hosts="ac")
    harness.slice, harness.fence_reasons = harness.create_slice("ha", "hc"), []
    harness.crash()
    harness.roles = {name: add_role_support(switch) for name, switch in harness.switches.items()}
    for state in harness.roles.values():
        state.generation_id = request.param
    role = ControllerRole(is_standby=True, on_fenced=harness.fence_reasons.append)
    initialize = OpenFlowDataplane.__init__
    monkeypatch.setattr(
        OpenFlowDataplane, "__init__", lambda *arguments, **options: initialize(*arguments, **options | {"role": role})
    )
    harness.start()
    return harness


def count_writes(harness):
    return sum(state.write_count for state in harness.roles.values())


def take_over(harness, generation_id):
    harness.run_to_completion(partial(harness.dataplane.take_over, generation_id))


def test_a_standby_is_a_slave_and_writes_nothing(standby):
    standby.links["a-b"].set_state(False)
    standby.hosts["ha"].send(standby.hosts["ha"].build_arp_request("10.0.0.2"))
    standby.advance_clock(10)
    assert {state.role for state in standby.roles.values()} == {ofp.OFPCR_ROLE_SLAVE}
    assert (count_writes(standby), standby.fence_reasons) == (0, [])


def test_the_whole_network_is_known_when_a_takeover_returns(standby):
    standby.advance_clock(5)
    take_over(standby, 8)
    snapshot = standby.dataplane.get_snapshot()
    assert (len(snapshot.switch_topology.link_ports), {"ha", "hc"} - snapshot.hosts.keys()) == (3, set())
    standby.disconnect("b")
    standby.roles["b"].role = ofp.OFPCR_ROLE_EQUAL
    standby.connect("b")
    standby.advance_clock(1)
    assert {(state.role, state.generation_id) for state in standby.roles.values()} == {(ofp.OFPCR_ROLE_MASTER, 8)}
    assert standby.send_through_slice(standby.slice)
    assert standby.send_through_slice(standby.create_slice("ha", "hc", direct=False))


def test_a_stale_generation_id_fences_the_controller(standby):
    for state in standby.roles.values():
        state.generation_id = 9
    take_over(standby, 8)
    standby.advance_clock(1)
    [reason] = standby.fence_reasons
    assert "rejected generation id 8 as stale" in reason
    assert count_writes(standby) == 0


def test_one_switch_with_another_master_stops_the_writes_to_all(standby):
    take_over(standby, 8)
    standby.roles["b"].role = ofp.OFPCR_ROLE_SLAVE
    standby.advance_clock(0.5)
    assert standby.fence_reasons == ["the switch at b has another master controller"]
    write_count = count_writes(standby)
    standby.connect("a")
    standby.advance_clock(5)
    assert count_writes(standby) == write_count
    with pytest.raises(RuntimeError, match="only a standby"):
        take_over(standby, 10)
