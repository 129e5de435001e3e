"""The request fields for hand-off, functions, bookings and path constraints."""

import re

import pytest

from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.request import SliceChange, SliceRequest

PLAIN = {"type": "embb", "source": "h1", "destination": "h2", "bandwidth_mbps": 5}
SITES = {"source": None, "destination": None, "endpoints": ["a", "b", "c"]}


def test_new_fields_are_normalized_and_survive_a_round_trip():
    fields = {
        "source": {"node": 1, "port": 3, "vlan": 100},
        "match": {"source_prefix": "FD00:0::/64"},
        "functions": ["firewall", "counter"],
        "start_at": "2030-05-06T09:00:00+02:00",
        "avoid": "s3",
    }
    request = SliceRequest.parse(PLAIN | fields)
    document = request.model_dump()
    assert (str(request.source), request.match.source_prefix) == ("1:3.100", "fd00::/64")
    assert (document["cpu"], document["start_at"], document["avoid"]) == ([1, 1], "2030-05-06T07:00:00Z", ["s3"])
    assert SliceRequest.parse(document) == request == SliceRequest.model_validate_json(request.model_dump_json())


def test_a_change_keeps_function_names_and_null_restores_a_default():
    request = SliceRequest.parse(PLAIN | {"functions": ["firewall", "counter"], "max_loss": 0.5})
    changed = SliceChange.parse({"cpu": 0.5, "max_loss": None}).apply_to(request)
    assert (changed.functions, changed.cpu, changed.max_loss) == (request.functions, [0.5, 0.5], 0.01)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"source": {"node": "a", "port": 1, "vlan": 4095}}, "source.vlan: should be less than or equal to 4094"),
        ({"source": {"node": "a", "port": 1, "vlan": 1, "vlam": 1}}, "'source.vlam' (did you mean 'vlan'?)"),
        ({"source": ["h1"]}, "source: should be a valid string"),
        ({"match": {"source_prefix": "10.0.0.5/24"}}, "has host bits set; its subnet is 10.0.0.0/24"),
        ({"match": {"source_prefix": "10.0.0.0/8", "destination_prefix": "::/0"}}, "both be IPv4 or both be IPv6"),
        ({"functions": ["firewall"], "cpu": [1, 2]}, "functions names 1, but cpu gives cores for 2"),
        ({"functions": ["firewall"], "cpu": 0}, "needs cpu of at least 0.01"),
        ({"start_at": "2030-05-06T09:00:00"}, "start_at: should have timezone info"),
        ({"start_at": "9999-12-31T23:59:59-02:00"}, "between the years 1970 and 3000"),
        ({"availability": 0}, "availability: should be greater than 0"),
        ({"via": "a", "avoid": ["a"]}, "in both via and avoid"),
        ({"id": "x", "disjoint_from": "x"}, "names the slice itself"),
        (SITES | {"via": "a"}, "via does not apply to a multipoint slice"),
        (SITES | {"match": {"source_prefix": "10.0.0.0/8"}}, "takes only protocol and dscp"),
    ],
)
def test_an_invalid_value_is_named(fields, message):
    with pytest.raises(InvalidInputError, match=re.escape(message)):
        SliceRequest.parse(PLAIN | fields)
