"""Batched changes share their barriers, and each gets its own result."""

import pytest

from ryu_dcbns.openflow.connection.channel import Channel, ChannelListener
from ryu_dcbns.openflow.protocol import messages
from ryu_dcbns.openflow.protocol.entries import Rule, build_drop_meter, encode_match, encode_meter_instruction
from ryu_dcbns.openflow.protocol.messages import HEADER, MessageType
from tests.support.fake_switch import FakeSwitch

METER, RULE, BARRIER = MessageType.METER_MOD, MessageType.FLOW_MOD, MessageType.BARRIER_REQUEST


class RecordingTransport:
    def __init__(self):
        self.channel, self.written, self.results = Channel(self, "switch", ChannelListener()), b"", {}

    def write(self, data):
        self.written += data

    def schedule_flush(self):
        pass

    def add_metered_rule(self, name, meter_id, port):
        entries = (
            build_drop_meter(meter_id, 100, 100),
            Rule(0, 1, encode_match(in_port=port), encode_meter_instruction(meter_id), 0),
        )
        stages = [[messages.build_add_message(entry, exists=False)] for entry in entries]
        self.channel.send_with_barrier(
            stages, {entry.key for entry in entries}, lambda error: self.results.update({name: error})
        )

    def list_message_types(self):
        message_types, offset = [], 0
        while offset < len(self.written):
            _, kind, length, _ = HEADER.unpack_from(self.written, offset)
            message_types.append(kind)
            offset += length
        return message_types


@pytest.fixture
def transport():
    return RecordingTransport()


def test_changes_to_different_entries_share_barriers_and_an_error_fails_only_its_change(transport):
    switch, other_transport = FakeSwitch(1, "a"), RecordingTransport()
    other_transport.channel.send([messages.build_add_message(build_drop_meter(2, 1, 1), exists=False)])
    switch.receive(other_transport.written)
    for number in (1, 2, 3):
        transport.add_metered_rule(number, meter_id=number, port=number)
    transport.channel.flush_changes()
    assert transport.list_message_types() == [METER] * 3 + [BARRIER] + [RULE] * 3 + [BARRIER]
    switch.receive(transport.written)
    *earlier, last = switch.outbox
    for message in earlier:
        transport.channel.handle_message(message)
    assert transport.results == {}
    transport.channel.handle_message(last)
    assert {name: error is None for name, error in transport.results.items()} == {1: True, 2: False, 3: True}


def test_changes_to_one_entry_keep_a_barrier_between_them(transport):
    transport.add_metered_rule("first", meter_id=1, port=1)
    transport.add_metered_rule("second", meter_id=2, port=1)
    transport.channel.flush_changes()
    assert transport.list_message_types() == [METER, BARRIER, RULE, BARRIER] * 2


def test_a_switch_that_preserves_order_gets_only_the_final_barrier(transport):
    transport.channel.preserves_order = True
    for number in (1, 2):
        transport.add_metered_rule(number, meter_id=number, port=number)
    transport.channel.flush_changes()
    assert transport.list_message_types() == [METER, METER, RULE, RULE, BARRIER]


def test_a_request_is_sent_after_earlier_changes(transport):
    transport.add_metered_rule("first", meter_id=1, port=1)
    transport.channel.send_request(messages.METER_CONFIGS_REQUEST, lambda part: None)
    assert transport.list_message_types() == [METER, BARRIER, RULE, BARRIER, MessageType.MULTIPART_REQUEST]


def test_pending_changes_fail_when_the_channel_closes(transport):
    transport.add_metered_rule("first", meter_id=1, port=1)
    transport.channel.close()
    transport.channel.flush_changes()
    assert (transport.results, transport.written) == ({"first": "disconnected"}, b"")
