"""The end-to-end check: whether an endpoint answers the probes sent to it along its slice. No I/O."""

from collections import deque
from typing import NamedTuple

from ryu_dcbns.openflow.telemetry.failure_share import FailureShareTest

# Consecutive lost probes after which the endpoint is unreachable.
UNREACHABLE_THRESHOLD = 3
# A reply confirms delivery for this many polls.
CONFIRMATION_POLLS = 2


class _Batch(NamedTuple):
    """The probes sent between two polls."""

    closed_at: float
    sequences: list[int]


class DeliveryCheck:
    """Timeouts are evaluated at polls, whose replies share the control channel with the probes' replies.

    A busy controller or switch therefore delays the result and does not turn a late reply into a loss.
    """

    def __init__(self, host: str, timeout_s: float, max_loss: float, *, is_host: bool = True) -> None:
        """Unless `is_host`, the endpoint is a VLAN, and its switch returns the probes."""
        self.host, self.is_host, self._timeout_s = host, is_host, timeout_s
        self._is_loss_excused = False
        self._open_sequences: list[int] = []
        self._batches: deque[_Batch] = deque()
        self._unanswered: set[int] = set()
        self._loss_test = FailureShareTest(max_loss)
        self._loss_streak = 0
        self._confirmed_polls = 0

    @property
    def is_confirmed(self) -> bool:
        """Whether the endpoint answered within the last `CONFIRMATION_POLLS` polls."""
        return self._confirmed_polls > 0

    @property
    def is_unreachable(self) -> bool:
        return self._loss_streak >= UNREACHABLE_THRESHOLD and self._confirmed_polls < CONFIRMATION_POLLS

    @property
    def violating_loss(self) -> float:
        """The share of probes lost if it violates the SLA; otherwise 0."""
        return 1.0 if self.is_unreachable else self._loss_test.violating_share

    @property
    def has_recent_loss(self) -> bool:
        return self._loss_test.has_recent_failures

    def record_probe(self, sequence: int) -> None:
        self._open_sequences.append(sequence)
        self._unanswered.add(sequence)

    def record_reply(self, sequence: int) -> None:
        self._unanswered.discard(sequence)
        self._confirmed_polls = CONFIRMATION_POLLS + 1

    def forget_probes(self) -> None:
        """Count none of the outstanding probes as lost."""
        self._open_sequences, self._unanswered = [], set()
        self._batches.clear()

    def excuse_losses(self) -> None:
        """Leave the next poll out of the loss share: a meter is dropping what the endpoint receives above its rate."""
        self._is_loss_excused = True

    def expire_confirmation(self) -> None:
        self._confirmed_polls = 0

    def record_poll(self, requested_at: float, answered_at: float) -> None:
        """Count as lost the unanswered probes of each batch that closed `timeout_s` before `requested_at`."""
        self._confirmed_polls = max(0, self._confirmed_polls - 1)
        while self._batches and self._batches[0].closed_at + self._timeout_s <= requested_at:
            sequences = self._batches.popleft().sequences
            if not self._is_loss_excused:
                self._loss_test.add_batch(len(self._unanswered.intersection(sequences)), len(sequences))
            for sequence in sequences:
                self._loss_streak = self._loss_streak + 1 if sequence in self._unanswered else 0
            self._unanswered.difference_update(sequences)
        self._is_loss_excused = False
        if self._open_sequences:
            self._batches.append(_Batch(answered_at, self._open_sequences))
            self._open_sequences = []
