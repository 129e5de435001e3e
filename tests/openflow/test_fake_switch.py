"""Differential tests: the fake switch and real Open vSwitch must handle the same messages and packets identically."""

import os
import shutil
import socket
import struct
import subprocess
from contextlib import ExitStack

import pytest

from ryu_dcbns.openflow.connection.channel import Channel, ChannelListener
from ryu_dcbns.openflow.discovery.probes import is_probe
from ryu_dcbns.openflow.pipeline.nicira_rules import CAPABILITY_PROBE_RULE
from ryu_dcbns.openflow.protocol import messages, replies
from ryu_dcbns.openflow.protocol.entries import (
    Rule,
    apply_actions,
    build_drop_meter,
    build_failover_group,
    encode_group_action,
    encode_match,
    encode_meter_instruction,
    encode_output,
)
from ryu_dcbns.openflow.protocol.frames import CONTROLLER_MAC
from ryu_dcbns.openflow.protocol.ownership import COOKIE
from tests.support.fake_switch import FakeSwitch, Packet
from tests.support.harness import FakeConnection

pytestmark = pytest.mark.skipif(not shutil.which("ovs-vswitchd"), reason="needs Open vSwitch")
PORTS = range(1, 5)
IP_FLAGS_OFFSET, MORE_FRAGMENTS = 20, 0x20
PCAP_HEADER_BYTES, PCAP_RECORD_HEADER_BYTES = 24, 16
MODIFICATION_TYPES = {messages.MessageType.FLOW_MOD, messages.MessageType.METER_MOD, messages.MessageType.GROUP_MOD}


class SwitchClient:
    """A synchronous OpenFlow client for a real or a fake switch."""

    def __init__(self, write, read):
        self.write, self._read = write, read
        self.channel = Channel(self, "client", ChannelListener())

    def schedule_flush(self):
        self.channel.flush_changes()

    def send_message(self, message):
        return self._wait_for_reply(lambda done: self.channel.send_with_barrier([[message]], set(), done))

    def read_entries(self):
        parts = {
            request: []
            for request in (
                messages.build_flow_stats_request(0, 0),
                messages.METER_CONFIGS_REQUEST,
                messages.GROUP_DESCRIPTIONS_REQUEST,
            )
        }
        for request, bodies in parts.items():
            self._wait_for_reply(lambda done: self.channel.send_request(request, bodies.append, done))  # noqa: B023
        rules, meters, groups = (b"".join(bodies) for bodies in parts.values())
        return (
            {rule for rule, _, _ in replies.parse_flow_counters(rules)},
            set(replies.parse_meter_configs(meters)),
            set(replies.parse_group_descriptions(groups)),
        )

    def _wait_for_reply(self, start):
        results = []
        start(results.append)
        while not results:
            self.channel.handle_message(self._read())
        return results[0]


class DummySwitch:
    """Open vSwitch on its dummy datapath, which needs no root and records what each port sends."""

    def __init__(self, directory, stack):
        self._directory, self._capture_offsets = directory, dict.fromkeys(PORTS, PCAP_HEADER_BYTES)
        self._env = os.environ | dict.fromkeys(("OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR"), str(directory))
        self.run_command("ovsdb-tool", "create")
        for daemon in (
            ["ovsdb-server", "--remote=punix:db.sock"],
            ["ovs-vswitchd", "--enable-dummy=override", "--disable-system"],
        ):
            process = subprocess.Popen([*daemon, "--pidfile", "-voff"], env=self._env)
            stack.callback(process.wait)
            stack.callback(process.kill)
        command = (
            "--retry --timeout=20 add-br br -- set bridge br datapath_type=dummy fail_mode=secure protocols=OpenFlow13"
        )
        for port in PORTS:
            command += f" -- add-port br p{port} -- set interface p{port} type=dummy ofport_request={port}"
            command += f" options:tx_pcap={directory}/p{port}.pcap"
        self.run_command("ovs-vsctl", *command.split())
        connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(str(directory / "br.mgmt"))
        connection.sendall(messages.HEADER.pack(4, 0, 8, 0))
        stream = connection.makefile("rb")
        self.client = SwitchClient(
            connection.sendall, lambda: (header := stream.read(8)) + stream.read(int.from_bytes(header[2:4]) - 8)
        )

    def run_command(self, *command):
        return subprocess.run(command, env=self._env, check=True, capture_output=True, text=True).stdout

    def set_port(self, port, up):
        self.run_command("ovs-ofctl", "-O", "OpenFlow13", "mod-port", "br", str(port), "up" if up else "down")
        # Groups see the new port state in the next iteration of the main loop.
        self.client.send_message(messages.BARRIER_REQUEST)

    def inject_frame(self, port, frame):
        self.run_command("ovs-appctl", "revalidator/purge")
        self.run_command("ovs-appctl", "netdev-dummy/receive", f"p{port}", frame.hex())
        # The second reply comes from a later iteration of the main loop than the one that received the packet.
        self.client.send_message(messages.BARRIER_REQUEST)
        self.client.send_message(messages.BARRIER_REQUEST)
        sent = []
        for output_port in PORTS:
            capture = (self._directory / f"p{output_port}.pcap").read_bytes()
            while self._capture_offsets[output_port] < len(capture):
                start = self._capture_offsets[output_port] + PCAP_RECORD_HEADER_BYTES
                self._capture_offsets[output_port] = start + struct.unpack_from("I", capture, start - 8)[0]
                sent.append((output_port, strip_ip_checksum(capture[start : self._capture_offsets[output_port]])))
        return sent


def strip_ip_checksum(frame):
    offset = 28 if frame[12:14] == b"\x81\x00" else 24
    return bytes(frame[:offset] + frame[offset + 2 :])


@pytest.fixture
def switches(tmp_path_factory):
    fake = FakeSwitch(1, "br")
    fake.ports = dict.fromkeys(PORTS, True)
    fake.client = SwitchClient(fake.receive, lambda: fake.outbox.pop(0))
    with ExitStack() as stack:
        yield fake, DummySwitch(tmp_path_factory.mktemp("ovs"), stack)


def test_errors_and_deletions_match_open_vswitch(switches):
    fake, real = switches
    meter, group = build_drop_meter(5, 1000, 100), build_failover_group(6, (1, encode_output(1)))
    metered = Rule(0, 1, encode_match(in_port=1), encode_meter_instruction(5) + apply_actions(encode_output(2)), COOKIE)
    grouped = Rule(0, 1, encode_match(in_port=2), apply_actions(encode_group_action(6)), COOKIE)
    script = [messages.build_add_message(entry, exists=True) for entry in (metered, grouped, meter, group)]
    script += [
        messages.build_add_message(entry, exists=False) for entry in (meter, meter, group, group, metered, grouped)
    ]
    script += [
        messages.build_add_message(build_drop_meter(5, 7, 7), exists=True),
        messages.build_delete_message(metered._replace(cookie=1)),
    ]
    script += [messages.build_delete_message(entry) for entry in (meter, meter, group, group, metered)]
    errors = []
    for message in script:
        errors.append(real.client.send_message(message))
        assert fake.client.send_message(message) == errors[-1]
        assert fake.client.read_entries() == real.client.read_entries()
    assert sum(map(bool, errors)) == 6


@pytest.mark.parametrize("name", "abc")
def test_a_controllers_messages_and_packets_have_the_same_effect(switches, make_harness, monkeypatch, name):
    fake, real = switches
    written, arrived = [], set()
    monkeypatch.setattr(
        FakeConnection,
        "write",
        lambda connection, data, *_: (connection.inbox.append(data), written.append((connection.switch.name, data))),
    )
    harness = make_harness("a-b b-c a-d d-e e-c", hosts="ac", servers="a", policy="shortest")
    process = harness.switches[name].process
    harness.switches[name].process = lambda packet, count=1: (
        arrived.add((packet.in_port, bytes(packet.frame))),
        process(packet, count),
    )
    deleted_slice = harness.create_slice("ha", "hc", direct=False)
    slices = [
        harness.create_slice(
            "ha", "hc", type="urllc", protected=True, match={"protocol": "udp", "destination_port": 2000}
        )
    ]
    slices += [
        harness.create_slice("ha", "sa"),
        harness.update_slice(harness.create_slice("sa", "hc").id, bandwidth_mbps=30),
    ]
    harness.run_to_completion(harness.controller.delete_slice, deleted_slice.id)
    assert harness.send_best_effort("ha", "hc")
    host = harness.hosts["ha"]
    host.send(host.build_arp_request(slices[0].address))
    first_fragment = bytearray(host.build_udp_frame(slices[0].address, CONTROLLER_MAC, ports=(2000, 2000)))
    first_fragment[IP_FLAGS_OFFSET] = MORE_FRAGMENTS
    host.send(first_fragment)
    for up in (True, False):
        harness.links["b-c"].set_state(up)
        for slice_ in (deleted_slice, *slices):
            for reply in (False, True):
                harness.send_through_slice(slice_, reply=reply, ports=(2000, 2000))
                harness.send_through_slice(slice_, reply=reply, direct=True)

    stream = b"".join(data for switch, data in written if switch == name)
    while stream:
        _, message_type, length, _ = messages.HEADER.unpack_from(stream)
        # The capability probe is the one message that the fake switch rejects and Open vSwitch accepts.
        if message_type in MODIFICATION_TYPES and CAPABILITY_PROBE_RULE.match not in stream[:length]:
            assert (
                fake.client.send_message((message_type, stream[8:length]))
                is real.client.send_message((message_type, stream[8:length]))
                is None
            )
        stream = stream[length:]
    assert fake.client.read_entries() == real.client.read_entries()

    forwarded_count = 0
    for down_port in (None, 1, 2):
        for port in PORTS if down_port else ():
            fake.ports[port] = port != down_port
            real.set_port(port, port != down_port)
        for port, frame in sorted(arrived):
            if port != down_port and not is_probe(frame):
                sent = []
                fake.transmit = lambda output_port, packet, count, sent=sent: sent.append(
                    (output_port, strip_ip_checksum(packet.frame))
                )
                fake.process(Packet(frame, port))
                assert [item for item in real.inject_frame(port, frame) if item[0] != down_port] == sent
                forwarded_count += len(sent)
    assert forwarded_count >= 5
