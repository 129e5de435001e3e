import pytest

from ryu_dcbns.model.decision import AdmissionRejectedError
from ryu_dcbns.model.request import SliceRequest, format_time
from ryu_dcbns.model.tenant import Quota
from ryu_dcbns.slicing import events
from tests.support.simulated import START_TIME, SimulatedHarness


@pytest.fixture
def harness():
    harness = SimulatedHarness("a-b b-c")
    harness.controller.dispatch_event(events.QuotasChanged({"lab": Quota(bandwidth_mbps=30, slices=2)}))
    return harness


def test_a_quota_counts_only_the_slices_that_overlap_in_time(harness):
    harness.create_slice("a", "b", 20, tenant="lab", start_s=100, lifetime_s=50)
    harness.create_slice("a", "b", 30, tenant="lab", lifetime_s=100)
    with pytest.raises(AdmissionRejectedError, match="quota of 30 Mbit/s: its other slices take 20") as error:
        harness.create_slice("a", "b", 11, tenant="lab", start_s=110)
    assert error.value.rejection.would_fit == {"start_at": format_time(START_TIME + 150)}
    harness.create_slice("a", "b", 50, tenant="other")
    assert harness.manager.get_tenant_usage("lab") == Quota(bandwidth_mbps=30, cpu=0, slices=1)


def test_the_requests_of_one_command_count_together(harness):
    request = SliceRequest(type="embb", source="a", destination="b", bandwidth_mbps=1, tenant="lab")
    with pytest.raises(AdmissionRejectedError, match="quota of 2 slices"):
        harness.run_command(events.CreateSlices([request] * 3))
    assert len(harness.run_command(events.CreateSlices([request] * 2)).plans) == 2


def test_a_slice_above_a_lowered_quota_may_shrink_but_not_grow_or_last_longer(harness):
    slice_ = harness.create_slice("a", "b", 30, tenant="lab", lifetime_s=10)
    harness.controller.dispatch_event(events.QuotasChanged({"lab": Quota(bandwidth_mbps=5)}))
    harness.update_slice(slice_.id, bandwidth_mbps=20)
    for change in ({"bandwidth_mbps": 21}, {"lifetime_s": 11}):
        with pytest.raises(AdmissionRejectedError, match="quota"):
            harness.update_slice(slice_.id, **change)
