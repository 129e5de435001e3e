"""Turns telemetry into the usage samples of statistical slices, once for each measurement interval."""

from collections.abc import Callable

from ryu_dcbns.model.health import Health, Measurement
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.spec import VirtualLink
from ryu_dcbns.model.usage import Usage, UsageSettings
from ryu_dcbns.openflow.pipeline.tables import HEADROOM_SHARE, RATE_STEP_SHARE
from ryu_dcbns.slicing.events import UsageMeasured
from ryu_dcbns.slicing.manager import SliceManager
from ryu_dcbns.slicing.states import RESTORED

# The aggregate meter of statistical slices leaves headroom on a link, and its rate is rounded down to a step.
LIVE_USAGE_SETTINGS = UsageSettings(1.0, 1 - HEADROOM_SHARE - RATE_STEP_SHARE, relieves_overload=True)
# After its rules are installed or taken over, a slice reads idle for up to this many intervals even with traffic.
_UNMEASURED_INTERVAL_COUNT = 4


class UsageSampler:
    def __init__(self, manager: SliceManager, submit_event: Callable[[UsageMeasured], object]) -> None:
        self._manager, self._submit_event = manager, submit_event
        self._next_sample_at = 0.0
        # By slice id: its allocation, and the number of intervals for which it has had it.
        self._allocation_ages: dict[str, tuple[object, int]] = {}

    def run_due_tasks(self, now: float) -> None:
        if not self._manager.overbooking.slices or now < self._next_sample_at:
            return
        interval_s = LIVE_USAGE_SETTINGS.interval_s
        self._next_sample_at = max(self._next_sample_at + interval_s, now + interval_s / 2)
        usages, previous_ages, self._allocation_ages = {}, self._allocation_ages, {}
        for entry in self._manager.overbooking.list_entries():
            slice_, health = entry.slice, self._manager.sla.get_health(entry.slice)
            allocation, age = previous_ages.get(slice_.id, (None, 0))
            age = age + 1 if allocation == slice_.allocation and entry.state is not RESTORED else 0
            self._allocation_ages[slice_.id] = slice_.allocation, age
            if health.status != "idle":
                # A violation without a rate is an outage or a lack of counters, which says nothing about the usage.
                share = _compute_share(slice_, health) or (None if health.status == "violated" else 0.0)
                usages[slice_.id] = Usage(share, health.status == "met")
            elif age >= _UNMEASURED_INTERVAL_COUNT:
                usages[slice_.id] = Usage(0.0)
        self._submit_event(UsageMeasured(usages))


def _compute_share(slice_: Slice, health: Health) -> float:
    """Return the highest share of its rate that any direction of any connection sent."""
    links = slice_.spec.links
    shares = [_compute_connection_share(links[each.link], each) for each in health.connections]
    return min(max(shares) if shares else _compute_connection_share(links[0], health), 1.0)


def _compute_connection_share(link: VirtualLink, measurement: Measurement) -> float:
    _, send_mbps, receive_mbps = link.members[0]
    return max(measurement.forward.last_rate_mbps / send_mbps, measurement.reverse.last_rate_mbps / receive_mbps)
