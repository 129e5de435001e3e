import pytest
from hypothesis import given
from hypothesis import strategies as st

from ryu_dcbns.model.classifier import TrafficMatch
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SliceChange, SliceRequest
from ryu_dcbns.settings import Settings

REQUEST = {"type": "embb", "source": "h1", "destination": "h2", "bandwidth_mbps": 5}
matches = st.builds(
    TrafficMatch,
    protocol=st.sampled_from(["tcp", "udp"]),
    source_port=st.sampled_from([None, 1, 2]),
    dscp=st.sampled_from([None, 0, 1]),
)


@pytest.mark.parametrize(("spelling", "expected"), [("eMBB", "embb"), (" URLLC", "urllc"), (3, "mmtc"), ("2", "urllc")])
def test_a_type_may_be_written_in_any_case_or_as_its_sst(spelling, expected):
    assert SliceRequest.parse(REQUEST | {"type": spelling}).type == expected


def test_a_scalar_cpu_applies_to_every_function():
    request = SliceRequest.parse(REQUEST | {"cpu": 2, "functions": 3})
    assert request.cpu == [2, 2, 2]
    assert SliceChange(cpu=4).apply_to(request).cpu == [4, 4, 4]


def test_a_change_removes_a_bound_with_null_and_keeps_the_rest():
    request = SliceRequest.parse(REQUEST | {"max_rtt_ms": 9, "max_links": 4})
    changed = SliceChange.parse({"max_rtt_ms": None}).apply_to(request)
    assert (changed.max_rtt_ms, changed.max_links) == (None, 4)
    with pytest.raises(InvalidInputError, match="bandwidth_mbps"):
        SliceChange.parse({"bandwidth_mbps": None}).apply_to(request)


@given(matches, matches)
def test_two_matches_overlap_when_some_packet_matches_both(one, other):
    def matches_packet(traffic, packet):
        return all(value in (None, packet.get(field)) for field, value in traffic)

    packets = [{"protocol": p, "source_port": s, "dscp": d} for p in ("tcp", "udp") for s in (1, 2) for d in (0, 1)]
    assert one.overlaps(other) == any(
        matches_packet(one, packet) and matches_packet(other, packet) for packet in packets
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"nodes": [{"id": "a"}, {"id": "a"}]}, "id 'a' is used more than once"),
        ({"edges": [{"source": "a", "target": "z"}]}, "names node 'z'"),
        ({"edges": [{"source": "a", "target": "a"}]}, "to itself"),
        ({"edges": [{"source": "a", "target": "b", "bandwith_mbps": 1}]}, "did you mean 'bandwidth_mbps'"),
        ({"hosts": [{"id": "h", "node": "a", "ip": "10.0.0.300"}]}, "hosts.0.ip"),
    ],
)
def test_an_invalid_network_is_rejected_with_its_cause(fields, message):
    with pytest.raises(InvalidInputError, match=message):
        Network.parse({"nodes": [{"id": "a"}, {"id": "b"}]} | fields)


def test_a_suggested_field_belongs_to_the_same_object():
    with pytest.raises(InvalidInputError, match=r"'match\.src_port' \(did you mean 'source_port'"):
        SliceRequest.parse(REQUEST | {"match": {"src_port": 1}})
    with pytest.raises(InvalidInputError, match=r"unknown field 'match\.priority'$"):
        SliceRequest.parse(REQUEST | {"match": {"priority": 1}})
    with pytest.raises(InvalidInputError, match=r"unknown field 'dscp_'$"):
        SliceRequest.parse(REQUEST | {"dscp_": 1})


def test_variables_override_the_config_file_and_a_misspelt_setting_is_named():
    settings = Settings.from_sources({"policy": "paper", "seed": "3"}, {"DCBNS_POLICY": "widest", "DCBNS_SEED": ""})
    assert (settings.policy, settings.seed) == ("widest", 3)
    with pytest.raises(InvalidInputError, match="did you mean 'policy'"):
        Settings.from_sources({"polcy": "paper"}, {})
