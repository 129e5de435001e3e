"""The socket that the channel shares with Ryu."""

import eventlet
import pytest
from eventlet.green import socket

from ryu_dcbns.openflow.connection.channel import ChannelListener
from ryu_dcbns.openflow.connection.shared_socket import SharedSocket, WriteBatcher
from ryu_dcbns.openflow.protocol.messages import HEADER, VERSION, MessageType

SMALL_CHANGE = [(MessageType.FLOW_MOD, b"small")]
# Larger than the socket buffer.
LARGE_CHANGE = [(MessageType.FLOW_MOD, bytes(60_000))] * 40
# Changes to one entry never share a barrier, even if the first is still pending when the second is made.
SAME_KEYS = {("meter", 1)}


@pytest.fixture
def connect_switch():
    """A factory that returns a shared socket and its peer, as a file."""
    write_batcher, sockets = WriteBatcher(), []

    def connect_switch():
        sockets.extend(socket.socketpair())
        sockets[-1].settimeout(10)
        shared = SharedSocket(sockets[-2], "switch", write_batcher, lambda *_: True, ChannelListener())
        return shared, sockets[-1].makefile("rwb", 0)

    yield connect_switch
    for sock in sockets:
        sock.close()


def read_exactly(switch, size):
    data = b""
    while len(data) < size:
        data += switch.read(size - len(data))
    return data


def read_message(switch):
    _, kind, length, xid = HEADER.unpack(read_exactly(switch, HEADER.size))
    return kind, read_exactly(switch, length - HEADER.size), xid


def test_blocked_switches_delay_no_other_switch_and_lose_no_message(connect_switch):
    blocked, healthy = [connect_switch() for _ in range(10)], [connect_switch() for _ in range(10)]
    for connections, change in ((blocked, LARGE_CHANGE), (healthy, SMALL_CHANGE)):
        for shared, _ in connections:
            shared.channel.send_with_barrier([change], SAME_KEYS, lambda error: None)
    for _, switch in healthy:
        assert [read_message(switch)[:2] for _ in range(2)] == [*SMALL_CHANGE, (MessageType.BARRIER_REQUEST, b"")]
    for shared, _ in blocked:
        shared.channel.send_with_barrier([SMALL_CHANGE], SAME_KEYS, lambda error: None)
    expected = [*LARGE_CHANGE, (MessageType.BARRIER_REQUEST, b""), *SMALL_CHANGE, (MessageType.BARRIER_REQUEST, b"")]
    for _, switch in blocked:
        assert [read_message(switch)[:2] for _ in expected] == expected


def test_the_channel_consumes_its_replies_and_ryu_receives_complete_messages(connect_switch):
    shared, switch = connect_switch()
    errors, ryu_reader = [], eventlet.spawn(shared.recv, HEADER.size)
    shared.channel.send_with_barrier([], set(), errors.append)
    own_reply, ryu_reply = (
        HEADER.pack(VERSION, MessageType.BARRIER_REPLY, HEADER.size, xid) for xid in (read_message(switch)[2], 7)
    )
    for byte in own_reply + ryu_reply:
        switch.write(bytes([byte]))
        eventlet.sleep(0)
    assert (ryu_reader.wait(), errors) == (ryu_reply, [None])
    shared.abort()
    assert shared.recv(HEADER.size) == b""
