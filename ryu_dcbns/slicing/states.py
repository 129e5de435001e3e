"""The states of a slice, and the transitions between them."""

from enum import Enum, auto

from ryu_dcbns.model.slice import Slice


class SliceState(Enum):
    # Its first transaction is in flight. Clients do not see it yet.
    INSTALLING = auto()
    # Loaded from the store. Its switches and links have not all been discovered again.
    RESTORED = auto()
    ACTIVE = auto()
    # Active, but without the backup that it requested.
    UNPROTECTED = auto()
    # Degraded: part of its route is unreachable from the controller. It keeps its rules and its reservation.
    UNREACHABLE = auto()
    # Degraded: it has no route and no reservation.
    UNPLACED = auto()
    # A failure hit its route. It has released its reservation and waits in the move queue.
    REROUTING = auto()
    # A transaction that resizes, moves or preempts it is in flight.
    UPDATING = auto()
    REMOVING = auto()
    REMOVED = auto()
    # A booking: the calendar holds its embedding from its start, and it has no rules yet.
    SCHEDULED = auto()
    # A booking whose route is broken at present, with no other that fits. It keeps its place in the calendar.
    AT_RISK = auto()

    # Enum hashes the name in Python code, and states are looked up several times for each request.
    __hash__ = object.__hash__


(
    INSTALLING,
    RESTORED,
    ACTIVE,
    UNPROTECTED,
    UNREACHABLE,
    UNPLACED,
    REROUTING,
    UPDATING,
    REMOVING,
    REMOVED,
    SCHEDULED,
    AT_RISK,
) = SliceState

# A command for a slice in any other state waits until the slice is in one of these, or is removed.
STABLE_STATES = frozenset({RESTORED, ACTIVE, UNPROTECTED, UNREACHABLE, UNPLACED, SCHEDULED, AT_RISK})

TRANSITIONS: dict[SliceState, frozenset[SliceState]] = {
    INSTALLING: frozenset({ACTIVE, SCHEDULED, REMOVED}),
    RESTORED: frozenset({ACTIVE, UNPROTECTED, UNREACHABLE, REROUTING, UPDATING, REMOVING}),
    ACTIVE: frozenset({UNREACHABLE, REROUTING, UPDATING, REMOVING}),
    UNPROTECTED: frozenset({UNREACHABLE, REROUTING, UPDATING, REMOVING}),
    UNREACHABLE: frozenset({ACTIVE, UNPROTECTED, REROUTING, UPDATING, REMOVING}),
    UNPLACED: frozenset({UPDATING, REMOVING}),
    REROUTING: frozenset({UNREACHABLE, UPDATING}),
    UPDATING: STABLE_STATES,
    REMOVING: STABLE_STATES | {REMOVED},
    REMOVED: frozenset(),
    SCHEDULED: frozenset({AT_RISK, REROUTING, UPDATING, REMOVING}),
    AT_RISK: frozenset({SCHEDULED, REROUTING, UPDATING, REMOVING}),
}


class IllegalTransitionError(Exception):
    """A programming error: `TRANSITIONS` does not allow the change."""


def derive_stable_state(slice_: Slice) -> SliceState:
    if slice_.embedding is None:
        return UNPLACED
    if slice_.state == "degraded":
        return UNREACHABLE
    if slice_.state == "scheduled":
        return AT_RISK if slice_.reason else SCHEDULED
    return UNPROTECTED if slice_.lacks_backup else ACTIVE
