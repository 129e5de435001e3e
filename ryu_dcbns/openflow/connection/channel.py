"""The control channel to one switch. Matches replies and errors to requests by transaction id (xid)."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ryu_dcbns.openflow.protocol import replies
from ryu_dcbns.openflow.protocol.entries import CONTROLLER, Key
from ryu_dcbns.openflow.protocol.messages import HEADER, VERSION, Message, MessageType
from ryu_dcbns.openflow.protocol.ownership import COOKIE, COOKIE_MASK

# Ryu's xids count up from zero, so they do not collide with this range.
FIRST_XID = 0xDC000000
_NO_REPLY_XID = FIRST_XID
_XID_MASK = 0xFFFFFF
_pack_header, _HEADER_BYTES = HEADER.pack, HEADER.size
_STAGE_BARRIER = HEADER.pack(VERSION, MessageType.BARRIER_REQUEST, HEADER.size, _NO_REPLY_XID)


class Transport(Protocol):
    def write(self, data: bytes) -> None:
        """Queue `data` for sending, without blocking."""

    def schedule_flush(self) -> None:
        """Flush the channel's pending changes when the current batch of changes is complete."""

    def abort(self) -> None: ...


class ChannelListener:
    """Receives the asynchronous messages of channels. This base class ignores them."""

    def handle_packet_in(self, channel: Channel, packet: replies.PacketIn) -> bool:
        """Return whether other Ryu apps should also receive `packet`."""
        return False

    def handle_port_status(self, channel: Channel, port: replies.Port, is_deleted: bool) -> None:
        pass

    def handle_error(self, channel: Channel, body: bytes) -> None:
        """Called for every error message, before the request that caused it is completed."""


@dataclass(slots=True)
class _PendingRequest:
    on_done: Callable[[str | None], None]
    on_part: Callable[[bytes], object] | None
    error: str | None = None
    merged_xids: Sequence[int] = ()


class Channel:
    """Callbacks run in the task that reads the socket, so they must not block."""

    def __init__(self, transport: Transport, address: str, listener: ChannelListener) -> None:
        self.transport, self.address, self._listener = transport, address, listener
        self.received_message_count = 0
        self._requests: dict[int, _PendingRequest] = {}
        self._xid_counter = itertools.count()
        self.is_closed = False
        # Whether the switch is known to execute messages in their order, so that stages need no barrier between them.
        self.preserves_order = False
        self._pending_xids: list[int] = []
        self._pending_keys: set[Key] = set()
        self._pending_stages: tuple[list[bytes], ...] = ([], [], [], [])

    @property
    def has_pending_changes(self) -> bool:
        return bool(self._pending_xids) and not self.is_closed

    def send(self, messages: Iterable[Message], xid: int = _NO_REPLY_XID) -> None:
        if not self.is_closed:
            self.flush_changes()
            self.transport.write(_pack_messages(messages, xid))

    def send_with_barrier(
        self, stages: Sequence[list[Message]], keys: set[Key], on_done: Callable[[str | None], None]
    ) -> None:
        """Send up to four `stages` with a barrier after each. `on_done` receives the first error, or `None`.

        Calls in one write batch share their barriers if their `keys` are disjoint.
        """
        if xid := self._register_request(_PendingRequest(on_done, None)):
            if not self._pending_keys.isdisjoint(keys):
                self.flush_changes()
            self._pending_keys |= keys
            self._pending_xids.append(xid)
            for pending, stage in zip(self._pending_stages, stages, strict=False):
                for message_type, body in stage:
                    pending += _pack_header(VERSION, message_type, _HEADER_BYTES + len(body), xid), body
            self.transport.schedule_flush()

    def flush_changes(self) -> None:
        if self.has_pending_changes:
            *earlier_xids, xid = self._pending_xids
            self._requests[xid].merged_xids = earlier_xids
            stages = [b"".join(parts) for parts in self._pending_stages if parts]
            self._pending_xids, self._pending_keys, self._pending_stages = [], set(), ([], [], [], [])
            # In general a switch may reorder messages between barriers. Only the reply to the final barrier is tracked.
            final_barrier = HEADER.pack(VERSION, MessageType.BARRIER_REQUEST, HEADER.size, xid)
            self.transport.write((b"" if self.preserves_order else _STAGE_BARRIER).join(stages) + final_barrier)

    def send_request(
        self,
        message: Message,
        on_part: Callable[[bytes], object],
        on_done: Callable[[str | None], None] = lambda error: None,
    ) -> None:
        """`on_part` receives the body of each reply part; `on_done` then receives the error, or `None`."""
        if xid := self._register_request(_PendingRequest(on_done, on_part)):
            self.send([message], xid)

    def handle_message(self, message: bytes) -> bool:
        """Handle a message from the switch. Return True if it is consumed and must not be passed on to Ryu."""
        self.received_message_count += 1
        version, message_type, _, xid = HEADER.unpack_from(message)
        if version != VERSION:
            return False
        body = message[_HEADER_BYTES:]
        if message_type == MessageType.PACKET_IN:
            packet = replies.parse_packet_in(body)
            # A frame that a packet-out loops back to the controller matches no rule, so it has no cookie.
            is_own_packet = packet.cookie & COOKIE_MASK == COOKIE or packet.port == CONTROLLER
            return is_own_packet and not self._listener.handle_packet_in(self, packet)
        if message_type == MessageType.PORT_STATUS:
            self._listener.handle_port_status(self, *replies.parse_port_status(body))
            return False
        if message_type == MessageType.ERROR:
            self._listener.handle_error(self, body)
        if xid & ~_XID_MASK != FIRST_XID:
            return False
        if request := self._requests.get(xid):
            self._handle_reply(xid, request, message_type, body)
        return True

    def close(self) -> None:
        self.is_closed = True
        requests, self._requests = self._requests, {}
        for request in requests.values():
            request.on_done("disconnected")

    def _register_request(self, request: _PendingRequest) -> int | None:
        if self.is_closed:
            request.on_done("disconnected")
            return None
        xid = FIRST_XID + 1 + next(self._xid_counter) % _XID_MASK
        self._requests[xid] = request
        return xid

    def _handle_reply(self, xid: int, request: _PendingRequest, message_type: int, body: bytes) -> None:
        is_complete = True
        if message_type == MessageType.ERROR:
            request.error = request.error or replies.describe_error(body)
            is_complete = request.on_part is not None
        elif request.on_part and message_type == MessageType.MULTIPART_REPLY:
            is_complete = not body[3] & 1
            request.on_part(body[8:])
        elif request.on_part:
            request.on_part(body)
        if is_complete:
            for completed_xid in (*request.merged_xids, xid):
                # A callback may close the channel, which completes the remaining requests.
                if completed := self._requests.pop(completed_xid, None):
                    completed.on_done(completed.error)


def _pack_messages(messages: Iterable[Message], xid: int) -> bytes:
    return b"".join(
        [_pack_header(VERSION, message_type, _HEADER_BYTES + len(body), xid) + body for message_type, body in messages]
    )
