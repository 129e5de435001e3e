"""Combines a slice's counter, delivery and delay measurements into its SLA status. No I/O."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ryu_dcbns.model.health import DirectionStats, Health
from ryu_dcbns.model.request import DEFAULT_MAX_LOSS
from ryu_dcbns.openflow.telemetry.delay import DelayEstimator, RouteDelay
from ryu_dcbns.openflow.telemetry.delivery import DeliveryCheck
from ryu_dcbns.openflow.telemetry.ingress_loss import IngressLossCheck
from ryu_dcbns.openflow.telemetry.loss import LOSS_DIGITS, LossEstimator
from ryu_dcbns.openflow.telemetry.overload import OverloadCheck
from ryu_dcbns.openflow.telemetry.policer import PolicerCheck

# Starts the evidence of an `idle` connection that has traffic.
UNCONFIRMED_PREFIX = "traffic seen; "


class DirectionChecks(NamedTuple):
    sender: str
    loss: LossEstimator
    policer: PolicerCheck
    ingress: IngressLossCheck
    overload: OverloadCheck
    delivery: DeliveryCheck


class _Violation(NamedTuple):
    evidence: str
    blamed_links: tuple[str, ...] = ()
    implicates_route: bool = False


def evaluate_sla(directions: Sequence[DirectionChecks], delay: DelayEstimator, route: RouteDelay) -> Health:
    """The status is `met` only if no check fails and a probe has just reached the receiver of each direction."""
    stats = [_compute_direction_stats(checks) for checks in directions]
    rtt_ms, increase_ms = delay.get_rtt_ms(), delay.get_increase_ms(route)
    health = Health(
        "idle",
        "no traffic in the last three polls",
        stats[0],
        stats[1] if len(stats) > 1 else DirectionStats(),
        rtt_ms and round(rtt_ms, 2),
        increase_ms and round(increase_ms, 2),
    )
    if not any(checks.loss.has_traffic for checks in directions):
        return health
    if violation := (
        _check_link_loss(directions, stats)
        or _check_overload(directions)
        or _check_ingress(directions)
        or _check_policers(directions)
        or _check_delivery(directions)
        or _check_delay(delay, route)
    ):
        return replace(
            health,
            status="violated",
            evidence=violation.evidence,
            blamed_links=violation.blamed_links,
            conclusive=violation.implicates_route,
        )
    if unconfirmed_hosts := [checks.delivery.host for checks in directions if not checks.delivery.is_confirmed]:
        return replace(
            health, evidence=f"{UNCONFIRMED_PREFIX}waiting for a probe reply from {' and '.join(unconfirmed_hosts)}"
        )
    if not any(checks.loss.has_admitted_traffic for checks in directions):
        return replace(health, evidence=f"{UNCONFIRMED_PREFIX}the slice's meter has not admitted any of it yet")
    if senders := [checks.sender for checks in directions if checks.ingress.is_suspected]:
        return replace(health, evidence=f"{UNCONFIRMED_PREFIX}the frames from {senders[0]} are not all counted yet")
    max_loss = directions[0].loss.max_loss
    # A slice with a loose bound tolerates a slow link, so its status says nothing about that link.
    conclusive = (
        any(checks.loss.is_confirmed_lossless for checks in directions)
        and all(direction.loss <= min(max_loss, DEFAULT_MAX_LOSS) for direction in stats)
        and not any(checks.delivery.has_recent_loss for checks in directions)
        and not route.slow_links
    )
    evidence = f"probes reach every endpoint, with no sustained loss above {100 * max_loss:g}% or delay above the bound"
    return replace(health, status="met", evidence=evidence, conclusive=conclusive)


def _compute_direction_stats(checks: DirectionChecks) -> DirectionStats:
    """Add the loss that the hop counters cannot see: before and in the meter, and beyond the last switch."""
    stats = checks.loss.stats
    if not checks.loss.has_traffic or stats.lossy_link:
        return stats
    probe_loss = checks.delivery.violating_loss
    # Intermittent loss and loss under light traffic are detected by probes first. The counters then locate it.
    worst_hop = max(stats.hops, key=lambda hop: hop.loss, default=None)
    is_located = probe_loss and worst_hop and worst_hop.loss > checks.loss.max_loss
    overload_share = checks.overload.drop_share if stats.last_rate_mbps else 0.0
    shares = stats.loss, probe_loss, checks.policer.drop_share, checks.ingress.violating_share, overload_share
    return replace(
        stats,
        loss=round(max(shares), LOSS_DIGITS),
        lossy_link=worst_hop.link if worst_hop and is_located else None,
    )


def _check_link_loss(directions: Sequence[DirectionChecks], stats: Sequence[DirectionStats]) -> _Violation | None:
    losses = [
        (each.lossy_link, each.loss, checks.overload.has_dropped(each.lossy_link, checks.loss.history_length))
        for checks, each in zip(directions, stats, strict=True)
        if each.lossy_link
    ]
    if not losses:
        return None
    link, loss, is_overloaded = max(losses, key=lambda item: (not item[2], item[1]))
    if is_overloaded:
        return _describe_overload(link, loss)
    links = tuple(dict.fromkeys(link for link, _, is_overloaded in losses if not is_overloaded))
    return _Violation(f"{_format_share(loss)} of packets lost, most on link {link}", links, implicates_route=True)


def _check_overload(directions: Sequence[DirectionChecks]) -> _Violation | None:
    for checks in directions:
        link, share = checks.overload.worst_link, checks.overload.drop_share
        if link and checks.loss.stats.last_rate_mbps and share > checks.loss.max_loss:
            return _describe_overload(link, share)
    return None


def _describe_overload(link: str, share: float) -> _Violation:
    """An overloaded link is not faulty, so it is not blamed."""
    return _Violation(f"{_format_share(share)} of packets dropped: statistical slices overload link {link}")


def _check_ingress(directions: Sequence[DirectionChecks]) -> _Violation | None:
    for checks in directions:
        if share := checks.ingress.violating_share:
            return _Violation(
                f"the switch drops {_format_share(share)} of the frames from {checks.sender} before its first rule, "
                "as when bursts overflow the port's receive buffer"
            )
    return None


def _format_share(share: float) -> str:
    return f"{share:.1%}" if share >= DEFAULT_MAX_LOSS else f"{100 * share:.2g}%"


def _check_policers(directions: Sequence[DirectionChecks]) -> _Violation | None:
    for checks in directions:
        if checks.loss.has_traffic and checks.policer.is_faulty:
            return _Violation(
                f"the meter drops {checks.policer.drop_share:.0%} of the packets to {checks.delivery.host} "
                "although the slice's rate is not used up"
            )
    return None


def _check_delivery(directions: Sequence[DirectionChecks]) -> _Violation | None:
    delivery = max((checks.delivery for checks in directions), key=lambda delivery: delivery.violating_loss)
    if delivery.is_unreachable and delivery.is_host:
        return _Violation(f"{delivery.host} does not answer ARP probes sent through the slice")
    if delivery.violating_loss:
        return _Violation(f"{delivery.violating_loss:.0%} of probes sent through the slice to {delivery.host} are lost")
    return None


def _check_delay(delay: DelayEstimator, route: RouteDelay) -> _Violation | None:
    if route.bound_ms is None:
        return None
    increase_ms = delay.get_sustained_increase_ms(route)
    if increase_ms > route.max_increase_ms:
        links = route.slow_links
        evidence = (
            f"round trip rose by {increase_ms - route.common_increase_ms:.1f} ms over the planned "
            f"{route.planned_ms:.1f} ms, above max_rtt_ms {route.bound_ms:g}"
        )
    elif delay.violating_late_share:
        links = route.slow_links or route.jittery_links
        evidence = (
            f"{delay.violating_late_share:.0%} of round trips exceed max_rtt_ms {route.bound_ms:g}, "
            f"most recently with {delay.late_rtt_ms:.0f} ms"
        )
    else:
        return None
    return _Violation(evidence + (f", on link {', '.join(links)}" if links else ""), links, implicates_route=True)
