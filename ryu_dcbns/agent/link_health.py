"""A circuit breaker for each link that SLA measurements have identified as faulty."""

from dataclasses import astuple, dataclass

import numpy as np

from ryu_dcbns.agent.bandit import Arrays
from ryu_dcbns.agent.features import NO_FAILURE_SCORES
from ryu_dcbns.agent.policy import Offer
from ryu_dcbns.agent.solutions import Solution
from ryu_dcbns.model.decision import Outcome
from ryu_dcbns.placement.problem import Floats

INITIAL_HOLD_DOWN_S = 90.0
MAX_HOLD_DOWN_S = 720.0
# The most hold-down time that remains once a slice that had to cross the link reports it healthy.
RESET_TIMEOUT_S = 15.0
# After one slice is routed over a half-open link, the next waits this long for its outcome.
TRIAL_TIMEOUT_S = 10.0
# A link's breaker opens at this failure score.
_OPEN_THRESHOLD = 0.5
# A violation that was not located adds this score, divided among the links of the route.
_UNLOCATED_FAILURE_SCORE = 0.25
# In mean lifetimes.
_MAX_SHORT_LIFETIME = 1.001


@dataclass(slots=True)
class _LinkRecord:
    """The field order is a stored format."""

    failure_score: float = 0.0
    hold_down_s: float = INITIAL_HOLD_DOWN_S
    open_until: float = 0.0
    trial_until: float = 0.0


class LinkCircuitBreaker:
    """A faulty link is avoided for a hold-down time, which doubles with each failed trial.

    It is then half-open: to short-lived slices first, to all after a second hold-down time, and never to uRLLC.
    A conclusive healthy outcome closes the breaker.
    """

    def __init__(self) -> None:
        self._records: dict[str, _LinkRecord] = {}

    @property
    def has_records(self) -> bool:
        return bool(self._records)

    def record_outcome(self, outcome: Outcome, now: float) -> None:
        records, route = self._records, outcome.route_links
        if not outcome.violated:
            for link in records.keys() & route if records and outcome.conclusive else ():
                if now >= records[link].open_until:
                    del records[link]
                else:
                    records[link].open_until = min(records[link].open_until, now + RESET_TIMEOUT_S)
            return
        for link in outcome.blamed_links or route:
            record = records.setdefault(link, _LinkRecord())
            if record.failure_score >= _OPEN_THRESHOLD and now >= record.open_until:
                record.hold_down_s = min(2 * record.hold_down_s, MAX_HOLD_DOWN_S)
            increment = 1 if outcome.blamed_links else _UNLOCATED_FAILURE_SCORE / len(route)
            record.failure_score = min(record.failure_score + increment, 1.0)
            if record.failure_score >= _OPEN_THRESHOLD:
                record.open_until = now + record.hold_down_s

    def start_trials(self, solution: Solution, now: float) -> None:
        for link in solution.route_links if self._records else ():
            if link in self._records:
                self._records[link].trial_until = now + TRIAL_TIMEOUT_S

    def assess_links(self, offer: Offer, lifetime_ratio: float) -> tuple[list[int], Floats]:
        """Return the links whose breaker is open to `offer`, and each link's failure score (empty if all are 0)."""
        if not self._records:
            return [], NO_FAILURE_SCORES
        open_links, failure_scores = [], np.zeros(len(offer.topology.link_ids))
        for link, record in self._records.items():
            index = offer.topology.link_index.get(link)
            if index is None:
                continue
            # A failed trial violates an SLA, so short-lived slices try a link first.
            delay_s = 0 if lifetime_ratio <= _MAX_SHORT_LIFETIME else record.hold_down_s
            if record.failure_score < _OPEN_THRESHOLD:
                failure_scores[index] = record.failure_score
            elif offer.request.type == "urllc" or offer.now < max(record.open_until + delay_s, record.trial_until):
                failure_scores[index] = record.failure_score
                open_links.append(index)
        return open_links, failure_scores

    def export_state(self) -> Arrays:
        records = np.array([astuple(record) for record in self._records.values()]).reshape(-1, 4)
        return {"suspect_links": np.array(list(self._records), str), "suspect_records": records}

    @classmethod
    def from_state(cls, state: Arrays) -> LinkCircuitBreaker:
        breaker = cls()
        pairs = zip(state["suspect_links"].tolist(), state["suspect_records"].tolist(), strict=True)
        breaker._records = {link: _LinkRecord(*record) for link, record in pairs}
        return breaker
