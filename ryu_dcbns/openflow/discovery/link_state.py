"""The liveness, loss and delay of one link, as measured by probes."""

from collections import deque

from ryu_dcbns.model.connection import SwitchPort

DELAY_SAMPLE_COUNT = 6
LOSS_WINDOW_ROUNDS = 150
# A smaller delay is indistinguishable from the forwarding latency of a software switch.
MIN_RESOLUTION_MS = 1.0


class DiscoveredLink:
    """Each dictionary is keyed by the port that sends the probes."""

    def __init__(self, first_port: SwitchPort, second_port: SwitchPort) -> None:
        self.ends = (min(first_port, second_port), max(first_port, second_port))
        self.is_up = False
        # Probes timed out although both switches respond.
        self.is_timed_out = False
        # A port went down or a switch disconnected, so a different device may be attached now.
        self.port_flapped = False
        # False once probes time out after a port flap. Anti-spoofing then applies to both ports.
        self.is_trusted = True
        self.missed_rounds = dict.fromkeys(self.ends, 0)
        self.received_counts = dict.fromkeys(self.ends, 0)
        self.transit_times_ms: dict[SwitchPort, deque[float]] = {
            end: deque(maxlen=DELAY_SAMPLE_COUNT) for end in self.ends
        }
        # The number of probes received, for each round and direction.
        self.arrival_counts: deque[int] = deque(maxlen=2 * LOSS_WINDOW_ROUNDS)

        self.delay_ms: float | None = None
        self.min_delay_ms: float | None = None
        self.resolution_ms = MIN_RESOLUTION_MS
        # `delay_ms` with hysteresis, for placement.
        self.settled_delay_ms: float | None = None

    def get_peer(self, end: SwitchPort) -> SwitchPort:
        return self.ends[end == self.ends[0]]

    @property
    def needs_probe(self) -> bool:
        """Whether the link's state or delay is unknown."""
        return not self.is_timed_out and (not self.is_up or any(self.missed_rounds.values()) or self.delay_ms is None)

    @property
    def delay_increase_ms(self) -> float:
        return 0.0 if self.delay_ms is None or self.min_delay_ms is None else self.delay_ms - self.min_delay_ms

    @property
    def jitter_ms(self) -> float:
        """The larger of the two directions' ranges of recent transit times."""
        return max((max(samples) - min(samples) for samples in self.transit_times_ms.values() if samples), default=0.0)

    @property
    def probe_loss(self) -> float | None:
        # One probe in each direction may still be in flight.
        counts = self.arrival_counts
        return max(0.0, 1 - (sum(counts) + 2) / len(counts)) if counts else None

    def mark_up(self) -> None:
        self.is_up = self.is_trusted = True
        self.is_timed_out = self.port_flapped = False
        self.missed_rounds = dict.fromkeys(self.ends, 0)
        self.received_counts = dict.fromkeys(self.ends, 1)

    def mark_port_down(self) -> None:
        self.is_up = self.is_timed_out = False
        self.port_flapped = True
        self.missed_rounds = dict.fromkeys(self.ends, 0)

    def mark_timed_out(self) -> None:
        self.is_up, self.is_timed_out, self.is_trusted = False, True, not self.port_flapped
        self.arrival_counts.clear()

    def record_round(self, end: SwitchPort, *, peer_responded: bool) -> None:
        """Account for the probe that `end` sent. Unless `peer_responded`, a miss raises the count to 1 at most."""
        received_count, self.received_counts[end] = self.received_counts[end], 0
        self.missed_rounds[end] = 0 if received_count else max(1, self.missed_rounds[end] + peer_responded)
        if self.is_up:
            self.arrival_counts.append(received_count)

    def restart_detection(self, end: SwitchPort) -> None:
        """Restart the detection time: a frame from `end` arrived, although the round's probe did not."""
        self.missed_rounds[end] = min(self.missed_rounds[end], 1)

    def estimate_delay(self, control_rtts_ms: float) -> bool:
        """Update the delay and return whether `settled_delay_ms` changed.

        `control_rtts_ms` is the sum of both switches' control channel round trips, which the transit times include.
        """
        transit_times_ms = self.transit_times_ms.values()
        if any(len(samples) < DELAY_SAMPLE_COUNT // 2 for samples in transit_times_ms):
            return False
        delay_ms = self.delay_ms = max(0.0, (sum(map(min, transit_times_ms)) - control_rtts_ms) / 2)
        self.min_delay_ms = delay_ms if self.min_delay_ms is None else min(delay_ms, self.min_delay_ms)
        self.resolution_ms = max(MIN_RESOLUTION_MS, control_rtts_ms)
        previous_ms = self.settled_delay_ms or 0.0
        if abs(delay_ms - previous_ms) <= max(self.resolution_ms, previous_ms / 4):
            return False
        self.settled_delay_ms = round(delay_ms, 1) if delay_ms > self.resolution_ms else None
        return True
