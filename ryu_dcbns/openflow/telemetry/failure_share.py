"""A sequential test of whether more than a tolerated share of a few samples per second fails. No I/O."""

from collections import deque
from math import log

# A decision requires odds of 10,000 to 1 against chance.
MIN_LOG_ODDS = log(10_000)
# Failures must be spread over this many batches, so that a single stall is not a violation.
MIN_FAILED_BATCHES = 3
MAX_BATCHES = 60
# Stands in for a tolerance of 0, against which any failure has infinite odds.
MIN_TOLERANCE = 1e-9
# Caps the failure share that recovery is tested against, so that it takes at least ten successes.
MAX_RECOVERY_SHARE = 0.6


class FailureShareTest:
    """A large share is detected after three batches, and a share near `tolerance` after up to `MAX_BATCHES`."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = max(tolerance, MIN_TOLERANCE)
        # (failures, samples) of each batch since the first failure.
        self._batches: deque[tuple[int, int]] = deque(maxlen=MAX_BATCHES)
        self._success_streak = 0
        self._min_recovery_streak = 0.0
        # The failure share while it significantly exceeds `tolerance`; otherwise 0.
        self.violating_share = 0.0

    @property
    def has_recent_failures(self) -> bool:
        return bool(self._batches)

    def add_batch(self, failure_count: int, sample_count: int) -> None:
        if not sample_count or not (failure_count or self._batches):
            return
        self._batches.append((failure_count, sample_count))
        if failure_count:
            self._success_streak = 0
            self._evaluate_batches()
            return
        self._success_streak += sample_count
        if self._success_streak >= self._min_recovery_streak:
            self._batches.clear()
            self.violating_share = 0.0

    def _evaluate_batches(self) -> None:
        """Test each suffix of the batches, since the onset of the fault is unknown."""
        failure_total = sample_total = failed_batches = 0
        best_log_odds, best_share = MIN_LOG_ODDS, 0.0
        for failure_count, sample_count in reversed(self._batches):
            failure_total += failure_count
            sample_total += sample_count
            if not failure_count:
                continue
            failed_batches += 1
            share = failure_total / sample_total
            log_odds = sample_total * _compute_divergence(share, self._tolerance) if share > self._tolerance else 0.0
            if failed_batches >= MIN_FAILED_BATCHES and log_odds >= best_log_odds:
                best_log_odds, best_share = log_odds, share
        overall_share = failure_total / sample_total
        self.violating_share = best_share or (overall_share if self.violating_share else 0.0)
        if self.violating_share <= self._tolerance:
            self.violating_share = 0.0
        self._min_recovery_streak = MIN_LOG_ODDS / -log(1 - min(best_share or overall_share, MAX_RECOVERY_SHARE))


def _compute_divergence(share: float, tolerance: float) -> float:
    """Return the Kullback-Leibler divergence between two Bernoulli distributions. `share` is in (0, 1]."""
    divergence = share * log(share / tolerance)
    return divergence if share == 1 else divergence + (1 - share) * log((1 - share) / (1 - tolerance))
