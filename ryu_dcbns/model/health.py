"""Measurements of slices and links. The field names are part of the HTTP API."""

from dataclasses import dataclass, field
from typing import Literal

SlaStatus = Literal["met", "violated", "idle"]
# The interval between attempts to move a violated slice that has no alternative route. It needs no hold-down.
MOVE_RETRY_INTERVAL_S = 10


@dataclass(frozen=True, slots=True)
class HopCount:
    link: str
    packets: int
    loss: float


@dataclass(frozen=True, slots=True)
class DirectionStats:
    """One direction of a slice. Rates count IP packets, headers included."""

    rate_mbps: float = 0.0
    over_rate_mbps: float = 0.0
    loss: float = 0.0
    lossy_link: str | None = None
    hops: tuple[HopCount, ...] = ()
    # `rate_mbps` over the last poll interval alone.
    last_rate_mbps: float = 0.0


@dataclass(frozen=True, slots=True)
class Measurement:
    """The SLA status of one connection."""

    status: SlaStatus = "idle"
    evidence: str = "no traffic seen"
    forward: DirectionStats = field(default_factory=DirectionStats)
    reverse: DirectionStats = field(default_factory=DirectionStats)
    rtt_ms: float | None = None
    rtt_rise_ms: float | None = None
    blamed_links: tuple[str, ...] = ()
    # Whether `status` is evidence about the route's links. False for `met` until a fault would have been detected,
    # and for `violated` if the cause may be an endpoint, the meter or missing counters.
    conclusive: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class ConnectionHealth(Measurement):
    """`source` and `target` are virtual node ids. In a multipoint slice it is what `source` sends, with no `target`."""

    source: str
    target: str | None
    # The index of its first virtual link.
    link: int


@dataclass(frozen=True, slots=True)
class Health(Measurement):
    """A slice's SLA status. For a graph or multipoint slice it is that of the worst of its `connections`."""

    connections: tuple[ConnectionHealth, ...] = ()


@dataclass(frozen=True, slots=True)
class LinkHealth:
    used_mbps: float | None = None
    loss: float | None = None
    measured_delay_ms: float | None = None


@dataclass(frozen=True, slots=True)
class Sample:
    """A measurement, with the slice's SLA parameters at that time."""

    at: float
    promise: Health
    bandwidth_mbps: float
    max_rtt_ms: float | None
