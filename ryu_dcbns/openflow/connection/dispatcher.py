"""Routes the asynchronous messages of every control channel to the component that handles them."""

from collections.abc import Callable
from typing import override

from ryu_dcbns.openflow.connection.channel import Channel, ChannelListener
from ryu_dcbns.openflow.discovery.service import Discovery
from ryu_dcbns.openflow.protocol.replies import PacketIn, Port


class MessageDispatcher(ChannelListener):
    """Ignores a channel that is not attached: its handshake is incomplete, or its dpid is a duplicate."""

    def __init__(self, discovery: Discovery, on_packet_in: Callable[[int, PacketIn], bool]) -> None:
        self._discovery, self._on_packet_in = discovery, on_packet_in

    @override
    def handle_packet_in(self, channel: Channel, packet: PacketIn) -> bool:
        switch = self._discovery.switch_by_channel.get(channel)
        return switch is not None and not self._discovery.role.is_standby and self._on_packet_in(switch.dpid, packet)

    @override
    def handle_port_status(self, channel: Channel, port: Port, is_deleted: bool) -> None:
        if switch := self._discovery.switch_by_channel.get(channel):
            self._discovery.handle_port_status(switch, port, is_deleted)

    @override
    def handle_error(self, channel: Channel, body: bytes) -> None:
        self._discovery.role.handle_error(channel, body)
