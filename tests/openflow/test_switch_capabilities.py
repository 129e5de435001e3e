"""Switches that lack a feature, or that do not store entries verbatim."""

import struct

import pytest
from os_ken.ofproto import ofproto_v1_3 as ofp

from tests.support.fake_switch import Meter


def reconnect_with_features(harness, name, multipart_type, features):
    switch = harness.switches[name]
    build_reply = switch._build_multipart_records
    switch._build_multipart_records = lambda kind, body: (
        [features] if kind == multipart_type else build_reply(kind, body)
    )
    harness.disconnect(name)
    harness.connect(name)
    harness.advance_clock(1)


def round_meter_rates(switch, granularity_kbps):
    handle_meter_mod = switch._handle_meter_mod

    def handle_rounded(body):
        if len(body) > 8:
            rate_kbps = int.from_bytes(body[12:16])
            body = body[:12] + (rate_kbps + -rate_kbps % granularity_kbps).to_bytes(4) + body[16:]
        handle_meter_mod(body)

    switch._handle_meter_mod = handle_rounded


def test_rounded_meter_rates_are_stable_and_an_altered_meter_is_still_repaired(make_harness, caplog):
    harness = make_harness("a-b", hosts="ab")
    switch = harness.switches["a"]
    round_meter_rates(switch, 4096)
    meter_id = harness.create_slice("ha", "hb", 10).allocation[0].meter_ids[0]
    harness.advance_clock(5)
    rounded, change_count = switch.meters[meter_id], switch.changes
    harness.advance_clock(10)
    assert (rounded.kbps, switch.changes, "restoring" in caplog.text) == (3 * 4096, change_count, False)

    # The same alteration each time, which must not be mistaken for rounding.
    for repair_count in (1, 2, 3):
        switch.meters[meter_id] = Meter(rounded.flags, rounded.bands[:4] + (10_001).to_bytes(4) + rounded.bands[8:])
        while caplog.text.count("restoring 0 missing and 1 altered") < repair_count and harness.now < 1100:
            harness.advance_clock(0.3)
        assert (switch.meters[meter_id].kbps, caplog.text.count("restoring")) == (3 * 4096, repair_count)


def test_normalized_group_buckets_are_stable(make_harness):
    harness = make_harness("a-c a-b b-c", hosts="ac")
    switch = harness.switches["a"]
    handle_group_mod = switch._handle_group_mod
    # The weight of the first bucket, which a fast-failover group does not use.
    switch._handle_group_mod = lambda body: handle_group_mod(body[:10] + b"\0\1" + body[12:] if len(body) > 8 else body)
    harness.create_slice("ha", "hc", protected=True)
    harness.advance_clock(5)
    change_count = switch.changes
    harness.advance_clock(10)
    assert switch.groups
    assert switch.changes == change_count


@pytest.mark.parametrize(("flag", "flag_name"), [(ofp.OFPMF_BURST, "OFPMF_BURST"), (ofp.OFPMF_STATS, "OFPMF_STATS")])
def test_a_switch_without_a_meter_flag_is_named_and_sent_no_entry(make_harness, flag, flag_name):
    harness = make_harness("a-b b-c a-d d-c", hosts="ac")
    change_count = harness.switches["b"].changes
    reconnect_with_features(
        harness, "b", ofp.OFPMP_METER_FEATURES, struct.pack("!IIIBB2x", 200_000, 2, 15 ^ flag, 1, 0)
    )
    (status,) = (each for each in harness.dataplane.list_switches() if not each.usable)
    assert (status.name, flag_name in status.problem) == ("b", True)
    assert "b" not in harness.create_slice("ha", "hc").placement.route
    assert harness.switches["b"].changes == change_count


def test_links_at_a_switch_without_failover_groups_are_listed(make_harness):
    harness = make_harness("a-b b-c c-d")
    assert harness.dataplane.get_snapshot().switch_topology.links_without_failover == set()
    reconnect_with_features(harness, "b", ofp.OFPMP_GROUP_FEATURES, struct.pack("!6I16x", 7, 0, *[1 << 20] * 4))
    assert harness.dataplane.get_snapshot().switch_topology.links_without_failover == {"a-b", "b-c"}
