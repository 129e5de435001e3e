"""The response types of the routes for history, tenants, maintenance and health."""

from typing import Literal, TypedDict

from ryu_dcbns.controller.event_log import Event
from ryu_dcbns.model.tenant import Quota


class EventList(TypedDict):
    """Oldest first."""

    events: list[Event]
    retention_days: float


class TenantDocument(TypedDict):
    name: str
    quota: Quota
    usage: Quota
    max_priority: int
    may_preempt: bool
    endpoints: list[str] | None
    any_server: bool


class TenantList(TypedDict):
    """`caller` is `null` for the operator."""

    caller: str | None
    tenants: list[TenantDocument]


class StrandedSlice(TypedDict):
    id: str
    reason: str


class DrainDocument(TypedDict):
    """A stranded slice has no other route, and stays where it is."""

    id: str
    drained: bool
    moved: list[str]
    stranded: list[StrandedSlice]


class RoleDocument(TypedDict):
    """`switches` counts the connected ones. `is_following` is true on a standby that is reading the leader's store."""

    role: Literal["leader", "standby", "deposed"]
    switches: int
    is_following: bool
