"""After a repair, offers a better route to each slice that has been moved."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ryu_dcbns.slicing.context import Context
from ryu_dcbns.slicing.move_runner import Move, MoveKind
from ryu_dcbns.slicing.moves import MoveQueue
from ryu_dcbns.slicing.states import ACTIVE, SCHEDULED, UNPROTECTED

# A repaired link must stay up this long before slices return to it. Each flap doubles the time, which is reset after
# twice its maximum without one.
MIN_WAIT_TO_RESTORE_S, MAX_WAIT_TO_RESTORE_S = 5.0, 320.0


class _Flap(NamedTuple):
    down_at: float
    wait_s: float


class Reversion:
    def __init__(self, context: Context, moves: MoveQueue) -> None:
        self._context, self._moves = context, moves
        self._flaps: dict[str, _Flap] = {}
        # By link that is up and not yet trusted: the time from which it is.
        self._trusted_at: dict[str, float] = {}
        self.deadline, self._cause = math.inf, ""

    def handle_link_changes(self, down_links: Iterable[str], up_links: Iterable[str]) -> None:
        now = self._context.now
        for link in down_links:
            flap = self._flaps.get(link)
            is_calm = flap is None or now - flap.down_at > 2 * MAX_WAIT_TO_RESTORE_S
            wait_s = min(2 * flap.wait_s, MAX_WAIT_TO_RESTORE_S) if flap and not is_calm else MIN_WAIT_TO_RESTORE_S
            self._flaps[link] = _Flap(now, wait_s)
            self._trusted_at.pop(link, None)
        for link in up_links if self._context.table.entries else ():
            self._trusted_at[link] = now + (self._flaps[link].wait_s if link in self._flaps else MIN_WAIT_TO_RESTORE_S)
            self.deadline = min(self.deadline, self._trusted_at[link])

    def request_reversion(self, cause: str) -> None:
        self.deadline, self._cause = self._context.now, cause

    def enqueue_reversions(self) -> None:
        """Call once `deadline` has passed."""
        now = self._context.now
        repaired = sorted(link for link, time in self._trusted_at.items() if time <= now)
        cause, self._cause = self._cause or (repaired and f"link {repaired[0]} is repaired"), ""
        self._trusted_at = {link: time for link, time in self._trusted_at.items() if time > now}
        self.deadline, untrusted = min(self._trusted_at.values(), default=math.inf), frozenset(self._trusted_at)
        for entry in self._context.table.iterate_entries((ACTIVE, UNPROTECTED, SCHEDULED) if cause else ()):
            if entry.slice.moves:
                message = f"{cause}, and a better route is available"
                self._moves.enqueue_move(Move(MoveKind.REVERSION, entry, entry.slice, message, None, untrusted))
