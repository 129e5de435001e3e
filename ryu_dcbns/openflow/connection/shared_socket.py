"""A switch's socket, shared between the channel and Ryu.

Ryu handles the handshake, echoes and other apps' messages. The channel bypasses Ryu's send queue (16 slots) and event
queue (128 slots), where one unresponsive switch would block the sender and delay every reply.
"""

import contextlib
import logging
import socket
import time
from collections.abc import Callable
from typing import Any

import eventlet
from eventlet.hubs import trampoline
from eventlet.semaphore import Semaphore

from ryu_dcbns.openflow.connection.channel import Channel, ChannelListener
from ryu_dcbns.openflow.protocol.messages import HEADER, VERSION, MessageType
from ryu_dcbns.openflow.protocol.replies import parse_connection_ids

log = logging.getLogger(__name__)
READ_SIZE = 1 << 16
MAX_BATCH_DELAY_S = 0.025

# Receives the channel, dpid and auxiliary id of a features reply, and returns whether Ryu may receive it.
type AdmitConnection = Callable[[Channel, int, int], bool]


class WriteBatcher:
    """Flushes the pending changes of all switches together, once no runnable task adds more.

    Open vSwitch spends a millisecond or more on each wakeup, whatever the number of messages.
    """

    def __init__(self) -> None:
        self._sockets: set[SharedSocket] = set()
        self._has_new_changes = False

    def add_socket(self, sock: SharedSocket) -> None:
        if not self._sockets:
            eventlet.spawn_n(self._collect_batch)
        self._sockets.add(sock)
        self._has_new_changes = True

    def _collect_batch(self) -> None:
        deadline = time.monotonic() + MAX_BATCH_DELAY_S
        while self._has_new_changes and time.monotonic() < deadline:
            self._has_new_changes = False
            eventlet.sleep(0)
        sockets, self._sockets = self._sockets, set()
        self._send_batch(sockets)

    def _send_batch(self, sockets: set[SharedSocket]) -> None:
        if len(sockets) > 1:
            # The spawned task sends the remainder if a full socket buffer blocks this one.
            eventlet.spawn_n(self._send_batch, sockets)
        while sockets:
            sockets.pop().flush_changes()


class SharedSocket:
    """Implements the socket interface for Ryu and the `Transport` protocol for the channel."""

    def __init__(
        self,
        sock: socket.socket,
        address: str,
        write_batcher: WriteBatcher,
        admit_connection: AdmitConnection,
        listener: ChannelListener,
    ) -> None:
        self._socket, self._write_batcher = sock, write_batcher
        self._admit_connection = admit_connection
        self._receive_buffer = b""
        self._send_buffer: list[bytes] = []
        self._send_lock, self._is_flush_scheduled = Semaphore(), False
        self.channel = Channel(self, address, listener)
        self.offered_version: int | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._socket, name)

    def write(self, data: bytes) -> None:
        self._send_buffer.append(data)
        if not self._is_flush_scheduled:
            self._is_flush_scheduled = True
            eventlet.spawn_n(self._flush_send_buffer)

    def schedule_flush(self) -> None:
        self._write_batcher.add_socket(self)

    def flush_changes(self) -> None:
        # Prevents `write` from spawning a flush task.
        self._is_flush_scheduled = True
        self.channel.flush_changes()
        self._flush_send_buffer()

    def sendall(self, data: bytes) -> None:
        self._send_buffer.append(data)
        self._flush_send_buffer()

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def recv(self, _size: int) -> bytes:
        """Return complete messages that the channel did not consume, or no bytes when the connection is closed."""
        while True:
            try:
                # Polling first avoids a failed read and a timer, and keeps a busy switch from starving other tasks.
                trampoline(self._socket, read=True)
                data = self._socket.recv(READ_SIZE)
            except TimeoutError:
                continue
            except OSError:
                return b""
            unconsumed = self._dispatch_messages(self._receive_buffer + data)
            if unconsumed or not data:
                return unconsumed

    def _dispatch_messages(self, data: bytes) -> bytes:
        unconsumed, offset = [], 0
        while len(data) - offset >= HEADER.size:
            version, message_type, length, _ = HEADER.unpack_from(data, offset)
            end = offset + max(length, HEADER.size)
            if end > len(data):
                break
            message, offset = data[offset:end], end
            if message_type == MessageType.HELLO:
                self.offered_version = version
            try:
                if self.channel.handle_message(message):
                    continue
                if (version, message_type) != (VERSION, MessageType.FEATURES_REPLY) or self._admit_connection(
                    self.channel, *parse_connection_ids(message[HEADER.size :])
                ):
                    unconsumed.append(message)
            except Exception:
                log.exception("Could not handle message type %d from %s", message_type, self.channel.address)
        self._receive_buffer = data[offset:]
        return b"".join(unconsumed)

    def _flush_send_buffer(self) -> None:
        with self._send_lock:
            data, self._send_buffer, self._is_flush_scheduled = b"".join(self._send_buffer), [], False
            try:
                if data:
                    self._socket.sendall(data)
            except OSError:
                self.abort()
