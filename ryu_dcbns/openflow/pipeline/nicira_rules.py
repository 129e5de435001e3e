"""Classify-table rules for Open vSwitch that handle UDP fragments and make meters count the VLAN tag.

They run before a slice's own rules, and `reg0` holds the stage that a packet has reached. Connection tracking
reassembles fragments before the meter, whose drops would otherwise leave incomplete datagrams in a buffer that all
slices share. The kernel datapath then forwards one large packet. The userspace datapath releases the original
fragments, so two more measures are needed.

Addresses. When it rewrites an address it adjusts a UDP checksum in every fragment, which corrupts the payload of all
but the first. NAT on the reassembled datagram does not. NAT turns (sender, slice address) into (receiver, slice
address); the slice's rule then only swaps the two, which leaves every checksum unchanged.

Ports. Only the first fragment has them, and all fragments are released with the registers of the one that completed
the datagram. So the first fragment must come last:

1. Every fragment is recirculated, since only fragments with one recirculation id are reassembled together.
2. Later fragments enter the reassembly zone. The first fragment, and copies of the others, enter the delay zone.
3. When the delay zone has the whole datagram, the copies are dropped. The first fragment is recirculated as in step 1,
   with a packet mark, which does not change the recirculation id.
4. It loads its ports into `reg1` and `reg2`, and completes the datagram in the reassembly zone.
"""

import zlib
from functools import lru_cache

from ryu_dcbns.model.classifier import IP_PROTOCOLS
from ryu_dcbns.openflow.pipeline.tables import CLASSIFIER_TABLE, FRAGMENT_PRIORITY, STAGE_PRIORITY
from ryu_dcbns.openflow.protocol import nicira
from ryu_dcbns.openflow.protocol.entries import Rule, apply_actions, encode_field, encode_match, set_field
from ryu_dcbns.openflow.protocol.frames import IPV4
from ryu_dcbns.openflow.protocol.ownership import CONNTRACK_ZONES, COOKIE

# A prefix may cover a slice's address, whose fragments need NAT.
_NAT_PRIORITY, _REASSEMBLY_PRIORITY, _DROP_PRIORITY = FRAGMENT_PRIORITY + 1, FRAGMENT_PRIORITY, STAGE_PRIORITY - 1
# The values of `reg0`.
_STAGE_NEW, _STAGE_RECIRCULATED, _STAGE_DELAYED, _STAGE_REASSEMBLED, _STAGE_TRANSLATED, _STAGE_READY = range(6)
_DELAYED_MARK = 1
_DELAY_ZONE, _REASSEMBLY_ZONE, _NAT_ZONES = CONNTRACK_ZONES[0], CONNTRACK_ZONES[1], CONNTRACK_ZONES[2:]
_HOST_PAIR_CACHE_SIZE = 4096
_LOOPBACK_IP = "127.0.0.1"

_MATCH_IPV4 = encode_field("eth_type", IPV4)
_MATCH_UDP = encode_field("ip_proto", IP_PROTOCOLS["udp"])
_MATCH_NEW_FRAGMENT = _MATCH_UDP + nicira.MATCH_FRAGMENT + encode_field("reg0", _STAGE_NEW)
_MATCH_RECIRCULATED_LATER_FRAGMENT = (
    _MATCH_UDP + nicira.MATCH_LATER_FRAGMENT + encode_field("reg0", _STAGE_RECIRCULATED)
)
_MATCH_MARKED_FIRST_FRAGMENT = (
    _MATCH_UDP + nicira.MATCH_FIRST_FRAGMENT + encode_match(reg0=_STAGE_RECIRCULATED, pkt_mark=_DELAYED_MARK)
)

_RECIRCULATE = set_field("reg0", _STAGE_RECIRCULATED) + nicira.encode_recirculation(CLASSIFIER_TABLE)
_DELAY = set_field("reg0", _STAGE_DELAYED) + nicira.encode_conntrack(CLASSIFIER_TABLE, _DELAY_ZONE)
_LOAD_PORTS = set_field("pkt_mark", 0) + nicira.encode_move("udp_src", "reg1") + nicira.encode_move("udp_dst", "reg2")
_RESTORE_SOURCE = nicira.encode_move("ct_nw_src", "ipv4_src")
_CLASSIFY_WITH_TAG = nicira.COUNT_VLAN_TAG + set_field("reg0", _STAGE_READY) + nicira.encode_resubmit(CLASSIFIER_TABLE)
_REASSEMBLE = set_field("reg0", _STAGE_REASSEMBLED) + nicira.encode_conntrack(CLASSIFIER_TABLE, _REASSEMBLY_ZONE)

_STAGE_ACTIONS_BY_MATCH = {
    encode_match(reg0=_STAGE_NEW): _CLASSIFY_WITH_TAG,
    nicira.MATCH_FIRST_FRAGMENT + encode_match(reg0=_STAGE_RECIRCULATED, pkt_mark=0): _DELAY,
    nicira.MATCH_FIRST_FRAGMENT + encode_match(reg0=_STAGE_DELAYED): set_field("pkt_mark", _DELAYED_MARK)
    + _RECIRCULATE,
    encode_match(reg0=_STAGE_REASSEMBLED, ct_zone=_REASSEMBLY_ZONE): _CLASSIFY_WITH_TAG,
    encode_match(reg0=_STAGE_TRANSLATED) + nicira.MATCH_SOURCE_NAT: _RESTORE_SOURCE + _CLASSIFY_WITH_TAG,
}
SWITCH_RULES = (
    *(
        Rule(CLASSIFIER_TABLE, STAGE_PRIORITY, _MATCH_IPV4 + fields, apply_actions(actions), COOKIE)
        for fields, actions in _STAGE_ACTIONS_BY_MATCH.items()
    ),
    # The copies from the delay zone, and fragments that were not translated, which a slice's rule would corrupt.
    *(
        Rule(CLASSIFIER_TABLE, _DROP_PRIORITY, encode_match(reg0=stage), b"", COOKIE)
        for stage in (_STAGE_RECIRCULATED, _STAGE_DELAYED, _STAGE_REASSEMBLED, _STAGE_TRANSLATED)
    ),
)


@lru_cache(_HOST_PAIR_CACHE_SIZE)
def _build_nat_actions(sender_ip: str, receiver_ip: str) -> bytes:
    """Return the actions that reassemble fragments to a slice's address, and translate their source."""
    # A connection keeps its translation, so a slice that moves to another server must use another zone.
    zone = _NAT_ZONES[zlib.crc32(f"{sender_ip} {receiver_ip}".encode()) % len(_NAT_ZONES)]
    return set_field("reg0", _STAGE_TRANSLATED) + nicira.encode_conntrack(
        CLASSIFIER_TABLE, zone, source_nat_ip=receiver_ip
    )


def build_nat_rules(
    address_match: bytes, sender_ip: str, receiver_ip: str, cookie: int, *, load_ports: bool
) -> list[Rule]:
    return _build_fragment_rules(
        address_match, _NAT_PRIORITY, _build_nat_actions(sender_ip, receiver_ip), cookie, load_ports
    )


def build_reassembly_rules(address_match: bytes, *, load_ports: bool) -> list[Rule]:
    return _build_fragment_rules(address_match, _REASSEMBLY_PRIORITY, _REASSEMBLE, COOKIE, load_ports)


def _build_fragment_rules(
    address_match: bytes, priority: int, actions: bytes, cookie: int, load_ports: bool
) -> list[Rule]:
    """Build the rules that apply the reassembly or NAT `actions` to the UDP fragments that match `address_match`."""
    return [
        Rule(CLASSIFIER_TABLE, priority, address_match + fields, instructions, cookie)
        for fields, instructions in _list_fragment_stages(actions, load_ports)
    ]


@lru_cache(_HOST_PAIR_CACHE_SIZE)
def _list_fragment_stages(actions: bytes, load_ports: bool) -> list[tuple[bytes, bytes]]:
    """Return the match fields and the instructions of each rule."""
    actions_by_match = {_MATCH_NEW_FRAGMENT: actions}
    if load_ports:
        actions_by_match = {
            _MATCH_NEW_FRAGMENT: _RECIRCULATE,
            _MATCH_RECIRCULATED_LATER_FRAGMENT: nicira.encode_clone(actions) + _DELAY,
            _MATCH_MARKED_FIRST_FRAGMENT: _LOAD_PORTS + actions,
        }
    return [(fields, apply_actions(stage_actions)) for fields, stage_actions in actions_by_match.items()]


def build_fragment_port_match(source_port: int | None, destination_port: int | None) -> bytes:
    """Return the fields that match fragments by the ports that the fragment rules have loaded."""
    ports = {"reg1": source_port, "reg2": destination_port}
    return nicira.MATCH_FRAGMENT + encode_match(**{name: port for name, port in ports.items() if port is not None})


# Uses every extension that the other rules use. No packet matches it, since no host sends from a loopback address.
CAPABILITY_PROBE_RULE = Rule(
    CLASSIFIER_TABLE,
    0,
    encode_match(eth_type=IPV4, ipv4_src=_LOOPBACK_IP)
    + _MATCH_MARKED_FIRST_FRAGMENT
    + nicira.MATCH_SOURCE_NAT
    + encode_field("ct_zone", _DELAY_ZONE),
    apply_actions(
        _LOAD_PORTS
        + _RESTORE_SOURCE
        + _CLASSIFY_WITH_TAG
        + _build_nat_actions(_LOOPBACK_IP, _LOOPBACK_IP)
        + _RECIRCULATE
    ),
    COOKIE,
)
