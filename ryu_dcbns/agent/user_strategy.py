"""Runs a user's policy on the default policy's candidates, under a guard."""

import logging
from numbers import Integral

import numpy as np

from ryu_dcbns.agent.dcb import Dcb
from ryu_dcbns.agent.guard import CallGuard, PolicyError
from ryu_dcbns.agent.policy import Offer, Policy
from ryu_dcbns.agent.solutions import Solution
from ryu_dcbns.model.decision import Outcome

log = logging.getLogger(__name__)


class UserStrategy(Dcb):
    KERNEL_POLICY = "dcb"
    decline_detail = ""

    def __init__(self, policy: Policy, guard: CallGuard, seed: int, learning: bool) -> None:
        # Only the user's policy learns: the circuit breaker hides no link from it, and no bandit is trained or
        # changes the search.
        super().__init__(seed, learning=False, setting="balanced")
        self._policy, self._guard, self._is_policy_learning = policy, guard, learning
        self._failed_hooks: set[str] = set()
        self._shared_arrays: list[np.ndarray] = []

    def select_candidate(self, offer: Offer) -> int | None:
        # The policy may sort or trim the list of candidates, or any list in the request.
        candidates = list(offer.candidates)
        offer.request = offer.request.model_copy(deep=True)
        self._shared_arrays = offer.list_shared_arrays()

        def call_policy() -> int | None:
            result = self._policy.choose(offer)
            if (
                isinstance(result, Integral)
                and not isinstance(result, bool)
                and 0 <= int(result) < len(offer.candidates)
            ):
                result = offer.candidates[int(result)]
            scores = np.array([(candidate.score, candidate.uncertainty) for candidate in candidates], float)
            offer.scores, offer.uncertainties = np.nan_to_num(scores, posinf=1e300, neginf=-1e300).T
            for index, candidate in enumerate(candidates):
                if candidate is result:
                    return index
            if result is not None:
                raise PolicyError(f"choose returned {result!r:.60}, which is not one of the offer's candidates")
            return None

        try:
            return self._guard.run_user_code(call_policy, self._shared_arrays)
        finally:
            offer.candidates, offer.request = candidates, offer.demand.request

    def record_decision(self, offer: Offer, chosen: int | None, solution: Solution | None) -> None:
        super().record_decision(offer, chosen, solution)
        if self._is_policy_learning and offer.candidate_count:
            offer.request = offer.request.model_copy(deep=True)
            self._call_hook("learn", offer, None if chosen is None else offer.candidates[chosen])

    def record_outcome(self, outcome: Outcome, now: float) -> None:
        self._call_hook("observe", outcome, now)

    def _call_hook(self, hook: str, *arguments: object) -> None:
        try:
            if method := getattr(self._policy, hook, None):
                self._guard.run_user_code(lambda: method(*arguments), self._shared_arrays)
        except PolicyError as error:
            if hook not in self._failed_hooks:
                self._failed_hooks.add(hook)
                log.warning("The policy's %s method failed; further failures are not logged: %s", hook, error)
