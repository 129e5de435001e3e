"""The controller's OpenFlow role, for an active and a standby controller that share the same switches."""

import logging
import struct
from collections.abc import Callable
from functools import partial

from ryu_dcbns.openflow.connection.channel import Channel
from ryu_dcbns.openflow.protocol.messages import Message

log = logging.getLogger(__name__)

_ROLE_REQUEST = 24
_ROLE_NO_CHANGE, _ROLE_MASTER, _ROLE_SLAVE = 0, 2, 3
_ROLE_BODY = struct.Struct("!I4xQ")
# A switch reports this until it has accepted a master or slave request.
_UNDEFINED_GENERATION_ID = 2**64 - 1
# The type and code of OFPBRC_IS_SLAVE and OFPRRFC_STALE.
_IS_SLAVE_ERROR, _STALE_ERROR = struct.pack("!HH", 1, 10), struct.pack("!HH", 11, 0)
# An election between the two requests of `_request_slave_role` makes the second one stale.
MAX_SLAVE_ATTEMPTS = 3


class ControllerRole:
    """Without `is_standby`, the controller is the only one: it keeps the equal role and sends no role request."""

    def __init__(self, *, is_standby: bool = False, on_fenced: Callable[[str], None] = lambda reason: None) -> None:
        """`on_fenced` receives the reason, once, when another controller has become the master. It must not block."""
        self.is_standby, self._on_fenced = is_standby, on_fenced
        self._generation_id: int | None = None
        self._is_fenced = False
        # For each connection: the callback to run once the controller may write to it.
        self._on_writable_by_channel: dict[Channel, Callable[[], None]] = {}

    def add_channel(self, channel: Channel, on_writable: Callable[[], None]) -> None:
        if self.is_standby or self._generation_id is not None:
            self._on_writable_by_channel[channel] = on_writable
            (self._request_slave_role if self.is_standby else self._request_master_role)(channel)
        else:
            on_writable()

    def remove_channel(self, channel: Channel) -> None:
        self._on_writable_by_channel.pop(channel, None)

    def claim_switches(self, generation_id: int) -> None:
        """Request the master role on every connection, present and future."""
        if self._is_fenced or not self.is_standby:
            raise RuntimeError(f"cannot take over with generation id {generation_id}: only a standby can, and once")
        self.is_standby, self._generation_id = False, generation_id
        for channel in list(self._on_writable_by_channel):
            self._request_master_role(channel)

    def handle_error(self, channel: Channel, body: bytes) -> None:
        if self.is_standby or self._generation_id is None:
            return
        if body.startswith(_IS_SLAVE_ERROR) and channel in self._on_writable_by_channel:
            self._fence(f"the switch at {channel.address} has another master controller")
        elif body.startswith(_STALE_ERROR) and body.endswith(self._generation_id.to_bytes(8)):
            self._fence(f"the switch at {channel.address} rejected generation id {self._generation_id} as stale")

    def _request_master_role(self, channel: Channel) -> None:
        def handle_reply(error: str | None) -> None:
            if error is None:
                self._on_writable_by_channel[channel]()
            elif not channel.is_closed:
                self._fence(f"the switch at {channel.address} refused the master role: it {error}")

        assert self._generation_id is not None
        channel.send_request(_build_role_request(_ROLE_MASTER, self._generation_id), lambda body: None, handle_reply)

    def _request_slave_role(self, channel: Channel, attempt: int = 1) -> None:
        """A switch checks the generation id of a slave request too, so the request repeats the switch's current one."""

        def send_request(body: bytes) -> None:
            _, generation_id = _ROLE_BODY.unpack(body)
            if self.is_standby:
                request = _build_role_request(_ROLE_SLAVE, generation_id % _UNDEFINED_GENERATION_ID)
                channel.send_request(request, lambda body: None, partial(self._handle_slave_reply, channel, attempt))

        channel.send_request(_build_role_request(_ROLE_NO_CHANGE, 0), send_request)

    def _handle_slave_reply(self, channel: Channel, attempt: int, error: str | None) -> None:
        if error and self.is_standby and not channel.is_closed:
            if attempt < MAX_SLAVE_ATTEMPTS:
                self._request_slave_role(channel, attempt + 1)
            else:
                log.warning("The switch at %s refused the slave role: it %s", channel.address, error)

    def _fence(self, reason: str) -> None:
        log.error("Fenced: %s", reason)
        self._is_fenced = self.is_standby = True
        self._on_fenced(reason)
        for channel in list(self._on_writable_by_channel):
            channel.close()


def _build_role_request(role: int, generation_id: int) -> Message:
    return _ROLE_REQUEST, _ROLE_BODY.pack(role, generation_id)
