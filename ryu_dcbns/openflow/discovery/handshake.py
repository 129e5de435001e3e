"""Queries the capabilities and ports of a newly connected switch."""

from collections.abc import Callable

from ryu_dcbns.model.function import is_function_port
from ryu_dcbns.openflow.connection.channel import Channel
from ryu_dcbns.openflow.protocol import messages, replies
from ryu_dcbns.openflow.protocol.ownership import MeterIds
from ryu_dcbns.openflow.reconciler.switch import Switch


def describe_switch(switch: Switch, channel: Channel, on_done: Callable[[], None]) -> None:
    """Store the replies in `switch`, then call `on_done` unless `channel` has been replaced or closed."""

    def store_table_count(body: bytes) -> None:
        switch.table_count = replies.parse_table_count(body)

    def store_meter_features(body: bytes) -> None:
        switch.meter_count = replies.parse_meter_count(body)
        switch.missing_meter_flags = replies.parse_missing_meter_flags(body)

    def store_group_features(body: bytes) -> None:
        switch.failover_group_count = replies.parse_failover_group_count(body)

    def store_ports(body: bytes) -> None:
        for port in replies.parse_ports(body):
            if not is_function_port(port.name):
                switch.update_port(port)

    # A feature stays at zero if the switch answers its request with an error.
    switch.meter_count = switch.failover_group_count = 0
    handlers = {
        messages.FEATURES_REQUEST: store_table_count,
        messages.METER_FEATURES_REQUEST: store_meter_features,
        messages.GROUP_FEATURES_REQUEST: store_group_features,
        messages.PORT_DESCRIPTIONS_REQUEST: store_ports,
    }
    pending_reply_count = len(handlers)

    def handle_reply(_error: str | None) -> None:
        nonlocal pending_reply_count
        pending_reply_count -= 1
        if not pending_reply_count and switch.channel is channel:
            switch.meter_ids = MeterIds.from_meter_count(switch.meter_count)
            on_done()

    for request, on_part in handlers.items():
        channel.send_request(request, on_part, handle_reply)
