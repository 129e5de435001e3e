"""Builds probes and matches the ones that return to the controller.

A probe is identified only by a random MAC address, a single-use nonce, so a host can neither forge nor replay one.
"""

import secrets
import socket
import struct
from collections import OrderedDict
from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import NamedTuple

from ryu_dcbns.model.connection import Endpoint
from ryu_dcbns.model.qos import PROBE_ETHERTYPE
from ryu_dcbns.openflow.protocol.entries import encode_mac, encode_output, set_field
from ryu_dcbns.openflow.protocol.frames import ARP, CONTROLLER_MAC, IPV4, PROBE_SINK_MAC
from ryu_dcbns.openflow.protocol.messages import Message, build_packet_out_with_actions

PROBE_TIMEOUT_S = 15
# The minimum Ethernet frame, without VLAN tag and checksum.
PROBE_BYTES = 60
_MAC_BYTES = 6
_ETHERTYPE = PROBE_ETHERTYPE.to_bytes(2)
# Bridges do not forward this group address, so a port probe proves a direct link.
_PORT_PROBE = (encode_mac("01:80:c2:00:00:0e") + bytes(_MAC_BYTES) + _ETHERTYPE).ljust(PROBE_BYTES, b"\0")
# Both prefixes are locally administered.
_PORT_NONCE_PREFIX, _SLICE_NONCE_PREFIX = b"\x0e", b"\x0e\xdd"
_CONTROLLER_MAC = encode_mac(CONTROLLER_MAC)
_ARP_REQUEST, _ARP_REPLY = (struct.pack("!HHHBBH", ARP, 1, IPV4, _MAC_BYTES, 4, opcode) for opcode in (1, 2))
_UNSPECIFIED_IP = bytes(4)
# Keeps a message within OpenFlow's 64 KiB.
_MAX_PORTS_PER_MESSAGE = 1000


class ProbeKind(Enum):
    # Sent by a discovery round. `origin` is the dpid and `detail` the output port.
    PORT = auto()
    # As `PORT`, but sent between rounds and left out of their statistics.
    AUXILIARY = auto()
    # As `PORT`, but sent by the fast rounds on the links of protected slices.
    LIVENESS = auto()
    # `origin` is the allocation number and `detail` the sequence number.
    SLICE = auto()


class Probe(NamedTuple):
    kind: ProbeKind
    origin: int
    detail: int
    sent_at: float


def build_probe_source_mac(end_index: int) -> str:
    """Return the source address by which a bridge between VLAN endpoints forwards a probe to the end at `end_index`."""
    return "0e:dc:b5:01:" + end_index.to_bytes(2).hex(":")


def is_probe(frame: bytes) -> bool:
    """Return whether `frame` is a port probe or a host's reply to a slice probe."""
    return frame[12:14] == _ETHERTYPE or (
        frame[12:22] == _ARP_REPLY and frame[32:34] == _SLICE_NONCE_PREFIX and frame[38:42] == _UNSPECIFIED_IP
    )


class ProbeRegistry:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._in_flight: OrderedDict[bytes, Probe] = OrderedDict()

    def build_port_probes(self, dpid: int, ports: Iterable[int], kind: ProbeKind = ProbeKind.PORT) -> list[Message]:
        """Batch `ports` into few messages: userspace Open vSwitch polls every port of every bridge for each."""
        now = self._expire_probes()
        actions = [
            set_field("eth_src", self._issue_nonce(_PORT_NONCE_PREFIX, Probe(kind, dpid, port, now)).hex())
            + encode_output(port)
            for port in ports
        ]
        return [
            build_packet_out_with_actions(b"".join(actions[start : start + _MAX_PORTS_PER_MESSAGE]), _PORT_PROBE)
            for start in range(0, len(actions), _MAX_PORTS_PER_MESSAGE)
        ]

    def build_slice_probe(
        self, allocation_number: int, sequence: int, receiver: Endpoint, end_index: int, port: int, vlan_tci: int | None
    ) -> Message:
        """Build a unicast ARP probe (RFC 5227) for `receiver` that leaves by `port`, tagged with `vlan_tci` if given.

        A host answers ARP even if it filters ICMP, and caches nothing because the sender's IP address is unspecified.
        The nonce is the ARP sender address, which the reply echoes. The Ethernet source is constant, so probes fill
        neither a bridge's MAC table nor Open vSwitch's flow cache.

        No host answers at a VLAN endpoint, so its probe has the form of a reply, and its switch returns it.
        """
        probe = Probe(ProbeKind.SLICE, allocation_number, sequence, self._expire_probes())
        sender = self._issue_nonce(_SLICE_NONCE_PREFIX, probe) + _UNSPECIFIED_IP
        if receiver.vlan:
            addresses = encode_mac(PROBE_SINK_MAC) + encode_mac(build_probe_source_mac(end_index))
            arp = _ARP_REPLY + _CONTROLLER_MAC + _UNSPECIFIED_IP + sender
        else:
            addresses = encode_mac(receiver.mac) + _CONTROLLER_MAC
            arp = _ARP_REQUEST + sender + bytes(_MAC_BYTES) + socket.inet_aton(receiver.ip)
        tag = b"" if vlan_tci is None else struct.pack("!HH", 0x8100, vlan_tci)
        frame = addresses + tag + arp
        return build_packet_out_with_actions(encode_output(port), frame.ljust(PROBE_BYTES + len(tag), b"\0"))

    def consume_nonce(self, frame: bytes) -> Probe | None:
        """Return the probe that `frame` belongs to, at most once. `frame` must satisfy `is_probe`."""
        return self._in_flight.pop(frame[6:12] if frame[12:14] == _ETHERTYPE else frame[32:38], None)

    def _issue_nonce(self, prefix: bytes, probe: Probe) -> bytes:
        nonce = prefix + secrets.token_bytes(_MAC_BYTES - len(prefix))
        self._in_flight[nonce] = probe
        return nonce

    def _expire_probes(self) -> float:
        """Discard probes older than `PROBE_TIMEOUT_S` and return the current time."""
        now, in_flight = self._clock(), self._in_flight
        while in_flight and next(iter(in_flight.values())).sent_at < now - PROBE_TIMEOUT_S:
            in_flight.popitem(last=False)
        return now
