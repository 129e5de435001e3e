"""Several control connections with one dpid: duplicates, restarts and auxiliary connections."""

import struct
from types import SimpleNamespace

import eventlet
import pytest
from eventlet.green import socket

from ryu_dcbns.model.network import Network
from ryu_dcbns.openflow.connection.manager import ConnectionManager
from ryu_dcbns.openflow.connection.shared_socket import SharedSocket, WriteBatcher
from ryu_dcbns.openflow.dataplane import OpenFlowDataplane
from ryu_dcbns.openflow.protocol.messages import HEADER, VERSION, MessageType
from ryu_dcbns.settings import Settings
from tests.support.fake_switch import FakeSwitch


class Controller:
    """The dataplane and the connection manager on socket pairs, with a stand-in for Ryu's handshake."""

    def __init__(self):
        self.now, self.tasks, self.sockets, settings = 0.0, [], [], Settings()
        self.dataplane = OpenFlowDataplane(
            Network(nodes=[]),
            settings.address_pool,
            settings.host_subnet,
            lambda: self.now,
            on_snapshot=lambda: None,
            on_health=lambda slice_id, health: None,
        )
        self.manager = ConnectionManager(self.dataplane)

    def connect_switch(self, name, dpid=1, auxiliary_id=0):
        controller_socket, switch_socket = socket.socketpair()
        shared = SharedSocket(
            controller_socket,
            f"127.0.0.1:{len(self.sockets)}",
            WriteBatcher(),
            self.manager.admit_connection,
            self.dataplane.channel_listener,
        )
        self.sockets += [controller_socket, switch_socket]
        connection = SimpleNamespace(socket=switch_socket, is_silent=False, is_closed=False, ryu_states=[])
        # Open vSwitch offers its highest version, and then negotiates down.
        switch_socket.sendall(HEADER.pack(VERSION + 2, MessageType.HELLO, HEADER.size, 0))
        features = struct.pack("!QIBB2xII", dpid, 0, 254, auxiliary_id, 0, 0)
        switch_socket.sendall(
            HEADER.pack(VERSION, MessageType.FEATURES_REPLY, HEADER.size + len(features), 1) + features
        )
        self.tasks += [
            eventlet.spawn(self._run_switch, FakeSwitch(dpid, name), connection),
            eventlet.spawn(self._run_ryu, SimpleNamespace(socket=shared, id=None, address=("127.0.0.1",)), connection),
        ]
        self.advance_clock(0.25)
        return connection

    def advance_clock(self, seconds):
        for _ in range(int(seconds * 4)):
            self.now += 0.25
            self.dataplane.timers.run_due_callbacks()
            for _ in range(50):
                eventlet.sleep(0)

    def list_switches(self):
        return [(each.name, each.usable) for each in self.dataplane.list_switches()]

    def _run_switch(self, switch, connection):
        while data := connection.socket.recv(1 << 20):
            if not connection.is_silent:
                switch.receive(data)
                connection.socket.sendall(b"".join(switch.outbox))
                switch.outbox.clear()
        connection.is_closed = True

    def _run_ryu(self, datapath, connection):
        while data := datapath.socket.recv(HEADER.size):
            while data:
                _, message_type, length, _ = HEADER.unpack_from(data)
                if message_type == MessageType.FEATURES_REPLY:
                    datapath.id = int.from_bytes(data[8:16])
                    connection.ryu_states.append("main")
                    self.manager.handle_state_change(datapath, is_connected=True)
                data = data[length:]
        self.manager.handle_state_change(datapath, is_connected=False)


@pytest.fixture
def controller():
    controller = Controller()
    yield controller
    for task in controller.tasks:
        task.kill()
    for sock in controller.sockets:
        sock.close()


def test_the_first_switch_keeps_a_duplicate_dpid_and_both_are_named(controller, caplog):
    first, second = controller.connect_switch("a1"), controller.connect_switch("c1")
    controller.advance_clock(12)
    assert controller.list_switches() == [("a1", True), ("c1", False)]
    assert (first.is_closed, first.ryu_states, second.ryu_states) == (False, ["main"], [])
    assert "0000000000000001, which is in use by switch a1" in controller.dataplane.list_switches()[1].problem
    assert caplog.text.count("duplicate dpid 0000000000000001") == 1


def test_a_duplicate_is_attached_once_the_first_switch_disconnects(controller):
    first, second = controller.connect_switch("a1"), controller.connect_switch("c1")
    first.socket.shutdown(socket.SHUT_WR)
    controller.advance_clock(1)
    assert (controller.list_switches(), second.ryu_states) == ([("c1", True)], ["main"])


@pytest.mark.parametrize("is_half_open", [False, True])
def test_a_duplicate_that_disconnects_is_no_longer_listed(controller, is_half_open):
    first, second = controller.connect_switch("a1"), controller.connect_switch("c1")
    if is_half_open:
        second.is_silent = True
    else:
        second.socket.shutdown(socket.SHUT_WR)
    controller.advance_clock(10)
    assert (controller.list_switches(), first.is_closed) == ([("a1", True)], False)


def test_a_restarted_switch_replaces_its_half_open_connection_ahead_of_a_duplicate(controller):
    old, duplicate = controller.connect_switch("a1"), controller.connect_switch("c1")
    old.is_silent = True
    new = controller.connect_switch("a1")
    controller.advance_clock(4)
    assert (old.is_closed, new.ryu_states, duplicate.ryu_states) == (True, ["main"], [])
    assert controller.list_switches() == [("a1", True), ("c1", False)]


def test_a_stalled_controller_does_not_replace_a_live_connection(controller):
    first = controller.connect_switch("a1")
    first.is_silent = True
    controller.connect_switch("c1")
    controller.now += 60
    controller.advance_clock(0.5)
    assert not first.is_closed


def test_an_auxiliary_connection_is_closed_and_the_main_one_stays(controller):
    main, auxiliary = controller.connect_switch("a1"), controller.connect_switch("a1", auxiliary_id=1)
    controller.advance_clock(5)
    assert (main.is_closed, auxiliary.is_closed, auxiliary.ryu_states) == (False, True, [])
    assert controller.list_switches() == [("a1", True)]
