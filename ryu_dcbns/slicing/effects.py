"""The outputs of `SliceManager`: what its driver must do."""

from collections.abc import Sequence
from typing import NamedTuple

from ryu_dcbns.agent.engine import Decision
from ryu_dcbns.model.placement import Placement
from ryu_dcbns.model.resources import ResourceVector
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.view import SwitchTopology
from ryu_dcbns.slicing.events import Command


class Plan(NamedTuple):
    """A new version of a slice, the decision that placed it, and the ids of the slices that it preempts."""

    slice: Slice
    resources: ResourceVector
    decision: Decision | None = None
    victim_ids: tuple[str, ...] = ()


class SliceUpdate(NamedTuple):
    """`before` is `None` for a new slice, and `after` for a removed one."""

    slice_id: str
    before: Slice | None
    after: Slice | None
    # Whether the switches need new rules or meters for `after`.
    install: bool


class RunTransaction(NamedTuple):
    """Apply all of `updates` to the switches and the store, or none, and then send `TransactionCompleted`."""

    transaction_id: int
    updates: Sequence[SliceUpdate]
    switch_topology: SwitchTopology
    # A client's transaction must be on the disk before it completes. The manager's own go on when the disk is full.
    command: Command | None


class PersistSlice(NamedTuple):
    """Store a change of status with the next write. `None` deletes."""

    slice_id: str
    slice: Slice | None


class RestoreRules(NamedTuple):
    """Take over a stored slice, whose rules the switches may still hold."""

    slice: Slice


class FindHost(NamedTuple):
    ip: str


class PublishEvent(NamedTuple):
    kind: str
    subject: str
    message: str
    # The owner of the slice that it is about, and the client that asked for the change.
    tenant: str | None = None
    actor: str | None = None


class DrainResult(NamedTuple):
    id: str
    is_drained: bool
    moved_ids: list[str]
    # By slice id: why the slice has nowhere to go.
    stranded: dict[str, str]


class Reply(NamedTuple):
    """The result of `command`. The plan of a repeated request has no decision."""

    command: Command
    plans: Sequence[Plan] = ()
    error: Exception | None = None
    drain: DrainResult | None = None


def describe_route(slice_: Slice, placement: Placement | None) -> str:
    """For an event's message: a chain's route, or the links of any other slice."""
    assert slice_.embedding
    if placement:
        return " > ".join(placement.route)
    links, nodes = slice_.embedding.primary_links, slice_.embedding.node_mapping.values()
    return ", ".join(dict.fromkeys(links or nodes))


type Effect = RunTransaction | PersistSlice | RestoreRules | FindHost | PublishEvent | Reply
