import pytest

from ryu_dcbns.model.decision import AdmissionRejectedError
from tests.support.invariants import check_reservations

# With the harness's datagrams, in four bursts a second.
PACKETS_PER_MBPS = 31.25


def create_statistical(harness, mbps=8, **fields):
    return harness.create_slice("ha", "hb", mbps, **{"availability": 0.99, "tenant": "acme", "direct": False} | fields)


def create_until_rejected(harness):
    slices = []
    with pytest.raises(AdmissionRejectedError):
        for _ in range(100):
            slices.append(create_statistical(harness))
    return slices


def run_traffic(harness, slices, mbps, seconds):
    for _ in range(4 * seconds):
        for each in slices:
            harness.send_through_slice(harness.get_slice(each), count=round(mbps * PACKETS_PER_MBPS))
        harness.advance_clock(0.25, step=0.25)


def get_loads(harness, link="a-b"):
    index = harness.controller.manager.ledger.topology.link_index[link]
    return [mbps[index] for mbps in harness.controller.manager.overbooking.get_link_loads()]


def test_a_link_is_overbooked_once_its_slices_are_measured(make_harness):
    harness = make_harness("a-b", hosts="ab")
    harness.create_slice("ha", "hb", 50)
    slices = create_until_rejected(harness)
    assert (len(slices), get_loads(harness)) == (5, pytest.approx([90, 90, 50]))
    run_traffic(harness, slices, 2, 15)
    assert harness.controller.manager.overbooking.get_achieved_availability(slices[0].id) == 1
    create_until_rejected(harness)
    booked_mbps, forecast_mbps, measured_mbps = get_loads(harness)
    assert booked_mbps >= 50 + 2 * 44
    assert 85 < forecast_mbps <= 94
    assert measured_mbps == pytest.approx(60, abs=1)
    with pytest.raises(AdmissionRejectedError):
        harness.update_slice(slices[0].id, availability=1)
    check_reservations(harness)


def test_what_is_learnt_survives_a_link_flap_and_a_restart(make_harness):
    harness = make_harness("a-b", hosts="ab")
    slice_ = create_statistical(harness)
    run_traffic(harness, [slice_], 2, 15)
    harness.links["a-b"].set_state(False)
    harness.advance_clock(2)
    harness.links["a-b"].set_state(True)
    harness.advance_clock(1.5)
    assert harness.get_slice(slice_).state == "active"
    availability, loads = (
        harness.controller.manager.overbooking.get_achieved_availability(slice_.id),
        get_loads(harness),
    )
    assert 0.7 < availability < 1
    assert loads[1] < 6
    harness.controller.close()
    harness.start()
    harness.advance_clock(1)
    assert harness.controller.manager.overbooking.get_achieved_availability(slice_.id) == availability
    assert get_loads(harness)[:2] == pytest.approx(loads[:2], rel=0.05)
    assert len(create_until_rejected(harness)) > 20


def test_slices_are_moved_off_a_link_that_nears_overload(make_harness):
    harness = make_harness("a-b:40 a-c c-b", hosts="ab", policy="shortest")
    slices = [create_statistical(harness)]
    run_traffic(harness, slices, 2, 12)
    slices += [create_statistical(harness, priority=priority) for priority in range(1, 7)]
    assert get_loads(harness)[0] == 56
    run_traffic(harness, slices, 7, 5)
    is_moved = [harness.get_slice(each).placement.route == ("a", "c", "b") for each in slices]
    assert is_moved[:2] + is_moved[-2:] == [True, True, False, False]
    assert "link a-b nears overload" in harness.get_events("moved")[0].message
    assert get_loads(harness)[2] < 0.94 * 40
    check_reservations(harness)


def test_slices_can_shrink_but_not_grow_on_an_overloaded_link(make_harness):
    harness = make_harness("a-b:40", hosts="ab", policy="shortest")
    hard, slices = harness.create_slice("ha", "hb", 5), [create_statistical(harness)]
    run_traffic(harness, slices, 2, 12)
    slices += create_until_rejected(harness)
    run_traffic(harness, slices, 8, 5)
    assert get_loads(harness)[2] > 40
    with pytest.raises(AdmissionRejectedError):
        harness.update_slice(slices[0].id, bandwidth_mbps=9)
    for each in (slices[0], hard):
        assert harness.update_slice(each.id, bandwidth_mbps=4).request.bandwidth_mbps == 4


def test_a_hard_slice_that_loses_its_route_displaces_the_forecast(make_harness):
    harness = make_harness("a-b a-c c-b", hosts="ab", policy="shortest")
    hard = harness.create_slice("ha", "hb", 90)
    create_until_rejected(harness)
    harness.links["a-b"].set_state(False)
    harness.advance_clock(2)
    assert harness.get_slice(hard).placement.route == ("a", "c", "b")
