"""Rules that answer ARP requests on the switch, so that slices keep working without the controller.

The reply is written to the action set. The unchanged request goes on to the classify table, which sends it to the
controller for host learning, through the meter of the requester's port.
"""

from functools import lru_cache
from ipaddress import IPv4Network

from ryu_dcbns.model.connection import Endpoint
from ryu_dcbns.openflow.discovery.hosts import HostBinding
from ryu_dcbns.openflow.pipeline.tables import ANTI_SPOOFING_TABLE, CLASSIFIER_TABLE
from ryu_dcbns.openflow.protocol import nicira
from ryu_dcbns.openflow.protocol.entries import (
    IN_PORT,
    Rule,
    encode_field,
    encode_goto_table,
    encode_match,
    encode_network_field,
    encode_output,
    set_field,
    write_actions,
)
from ryu_dcbns.openflow.protocol.frames import ARP, CONTROLLER_MAC
from ryu_dcbns.openflow.protocol.ownership import COOKIE

POOL_REPLY_PRIORITY, HOST_REPLY_PRIORITY = 500, 510
_RULE_CACHE_SIZE = 4096
_ARP_REQUEST, _ARP_REPLY = 1, 2


def _encode_reply_actions(target_mac: str) -> bytes:
    sender_actions = set_field("eth_src", target_mac) + set_field("arp_sha", target_mac)
    return sender_actions + set_field("arp_op", _ARP_REPLY) + encode_output(IN_PORT)


def _build_reply_instructions(actions: bytes) -> bytes:
    return write_actions(actions) + encode_goto_table(CLASSIFIER_TABLE)


def build_requester_fields(requester: Endpoint | HostBinding) -> tuple[bytes, bytes]:
    """Return the match on the requests of `requester`, and the actions that address a reply to it."""
    mac, ip = requester.mac, requester.ip
    match = encode_match(in_port=requester.switch_port.port, eth_src=mac, eth_type=ARP, arp_op=_ARP_REQUEST, arp_spa=ip)
    return match, set_field("eth_dst", mac) + set_field("arp_tha", mac) + set_field("arp_tpa", ip)


def encode_target_actions(target_ip: str, target_mac: str) -> bytes:
    """Return the actions that complete a reply and send it."""
    return set_field("arp_spa", target_ip) + _encode_reply_actions(target_mac)


@lru_cache(_RULE_CACHE_SIZE)
def build_arp_reply_rule(requester: Endpoint | HostBinding, target_ip: str, target_mac: str) -> Rule:
    """Build a standard OpenFlow 1.3 rule that answers the requests of `requester` for `target_ip`."""
    match, actions = build_requester_fields(requester)
    instructions = _build_reply_instructions(actions + encode_target_actions(target_ip, target_mac))
    return Rule(
        ANTI_SPOOFING_TABLE, HOST_REPLY_PRIORITY, match + encode_field("arp_tpa", target_ip), instructions, COOKIE
    )


def build_pool_arp_reply_rule(pool: IPv4Network) -> Rule:
    """Build one Open vSwitch rule that answers for every address in `pool`, in place of two rules for each slice."""
    fields = encode_match(eth_type=ARP, arp_op=_ARP_REQUEST) + encode_network_field("arp_tpa", pool)
    address_actions = (
        nicira.encode_move("eth_src", "eth_dst")
        + nicira.encode_move("arp_sha", "arp_tha")
        + nicira.encode_move("arp_tpa", "reg0")
        + nicira.encode_move("arp_spa", "arp_tpa")
        + nicira.encode_move("reg0", "arp_spa")
    )
    return Rule(
        ANTI_SPOOFING_TABLE,
        POOL_REPLY_PRIORITY,
        fields,
        _build_reply_instructions(address_actions + _encode_reply_actions(CONTROLLER_MAC)),
        COOKIE,
    )
