"""ARP replies, ICMP errors and meter buckets at a slice's ingress, on standard OpenFlow 1.3 switches."""

import socket

import pytest

from benchmarks.packets import build_icmp_error, build_ip_packet, build_udp_packet
from ryu_dcbns.openflow.pipeline.slice_meters import SwitchType, compute_burst_kbit
from ryu_dcbns.openflow.protocol import frames
from ryu_dcbns.openflow.protocol.entries import encode_mac
from ryu_dcbns.openflow.protocol.messages import MessageType

PORTS = (1000, 2000)


@pytest.fixture
def harness(make_harness):
    return make_harness("a-b b-c", hosts="abc")


def resolve_on_switch(harness, host_name, ip):
    """Return the frames with which the switch itself answers the host's ARP request for `ip`."""
    host = harness.hosts[host_name]
    return [bytes(packet.frame) for _, packet in harness.inject_frame(host, host.build_arp_request(ip))]


def build_error_frame(source_ip, source_mac, destination_ip, destination_mac, message):
    ethernet_header = encode_mac(destination_mac) + encode_mac(source_mac) + frames.IPV4.to_bytes(2)
    return ethernet_header + build_ip_packet(source_ip, destination_ip, socket.IPPROTO_ICMP, message)


def send_icmp_error(harness, host, address, message):
    """Return the IPv4 frames that hosts receive as a result, by host name."""
    harness.inject_frame(host, build_error_frame(host.ip, host.mac, address, frames.CONTROLLER_MAC, message))
    harness.run_until_idle()
    return [(name, bytes(packet.frame)) for name, each in harness.hosts.items() for packet in each.received]


def test_switches_answer_arp_for_both_endpoints_without_the_controller(harness):
    slice_ = harness.create_slice("ha", "hc")
    harness.crash()
    for name, peer in (("ha", harness.hosts["hc"]), ("hc", harness.hosts["ha"])):
        host = harness.hosts[name]
        for ip, mac in ((slice_.address, frames.CONTROLLER_MAC), (peer.ip, peer.mac)):
            assert resolve_on_switch(harness, name, ip) == [frames.build_arp_reply(ip, mac, host.ip, host.mac)]
    assert resolve_on_switch(harness, "hb", slice_.address) == []


def test_an_answered_arp_request_still_reaches_the_controller_unchanged(harness):
    slice_ = harness.create_slice("ha", "hc")
    host = harness.hosts["ha"]
    assert resolve_on_switch(harness, "ha", slice_.address)
    (packet_in,) = host.switch.outbox
    assert packet_in[1] == MessageType.PACKET_IN
    assert packet_in.endswith(host.build_arp_request(slice_.address))


@pytest.mark.parametrize("deletion_order", [(0, 1), (1, 0)])
def test_a_shared_arp_rule_stays_until_its_last_slice_is_deleted(harness, deletion_order):
    slices = [harness.create_slice("ha", "hc", match={"protocol": protocol}) for protocol in ("udp", "tcp")]
    for index, expected_reply_count in zip(deletion_order, (1, 0), strict=True):
        harness.run_to_completion(harness.controller.delete_slice, slices[index].id)
        assert len(resolve_on_switch(harness, "ha", harness.hosts["hc"].ip)) == expected_reply_count
        assert resolve_on_switch(harness, "ha", slices[index].address) == []


@pytest.mark.parametrize(("icmp_type", "code"), [(3, 3), (3, 4), (11, 1), (12, 0)])
@pytest.mark.parametrize(("has_checksum", "quoted_bytes"), [(True, 28), (True, 61), (False, 61)])
def test_an_icmp_error_quotes_the_packet_as_it_was_sent(harness, icmp_type, code, has_checksum, quoted_bytes):
    address = harness.create_slice("ha", "hc").address
    for sender, reporter in (map(harness.hosts.get, names) for names in (("ha", "hc"), ("hc", "ha"))):
        sent_message, expected_message = (
            build_icmp_error(
                icmp_type,
                code,
                build_udp_packet(*addresses, PORTS, bytes(range(99)), has_checksum=has_checksum)[:quoted_bytes],
            )
            for addresses in ((address, reporter.ip), (sender.ip, address))
        )
        expected_frame = build_error_frame(address, frames.CONTROLLER_MAC, sender.ip, sender.mac, expected_message)
        assert send_icmp_error(harness, reporter, address, sent_message) == [(sender.name, expected_frame)]


def test_an_icmp_error_is_dropped_unless_an_endpoint_quotes_a_packet_of_the_slice(harness):
    address = harness.create_slice("ha", "hc").address
    endpoint, other_host = harness.hosts["hc"], harness.hosts["hb"]
    quoted_packet = build_udp_packet(address, endpoint.ip, PORTS, b"")
    valid_message = build_icmp_error(3, 3, quoted_packet)
    assert send_icmp_error(harness, endpoint, address, valid_message)
    invalid_messages = [
        valid_message[:-1] + b"\x01",
        build_icmp_error(3, 3, build_udp_packet(other_host.ip, endpoint.ip, PORTS, b"")),
        build_icmp_error(3, 3, build_udp_packet(address, other_host.ip, PORTS, b"")),
        build_icmp_error(3, 3, b"\x4f" + quoted_packet[1:]),
        *(build_icmp_error(3, 3, quoted_packet[:length]) for length in range(20)),
    ]
    for message in invalid_messages:
        assert send_icmp_error(harness, endpoint, address, message) == []
    assert send_icmp_error(harness, other_host, address, valid_message) == []


def test_the_bucket_of_a_slow_slice_holds_the_largest_packet_that_its_switch_meters():
    gso_buffer_bytes, jumbo_frame_bytes = 2**16 + 14, 9018
    assert compute_burst_kbit(0.001, SwitchType.OVS_KERNEL) * 1000 >= 8 * gso_buffer_bytes
    for switch_type in (SwitchType.STANDARD, SwitchType.OVS_USERSPACE):
        assert 8 * jumbo_frame_bytes <= compute_burst_kbit(0.001, switch_type) * 1000 < 8 * gso_buffer_bytes
