"""Which slice carries which traffic between its ends' own addresses, prefixes or VLANs, and when."""

import math
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator
from itertools import combinations, product
from operator import attrgetter
from typing import NamedTuple

from ryu_dcbns.model.classifier import TrafficMatch, parse_prefix
from ryu_dcbns.model.connection import Endpoint, list_link_groups
from ryu_dcbns.model.decision import Rejection
from ryu_dcbns.model.request import format_time
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.spec import DESTINATION, SOURCE
from ryu_dcbns.model.tenant import HIDDEN_SLICE
from ryu_dcbns.slicing.calendar import START_TOLERANCE_S, is_future

_ALL_TRAFFIC = TrafficMatch()
_ANY_PREFIX = {4: "0.0.0.0/0", 6: "::/0"}
_get_start = attrgetter("start")


class _Claim(NamedTuple):
    """Traffic from `sender` to `receiver`. Between two hosts' own addresses, it stands for both directions."""

    # The two IP addresses or, for prefixes and VLANs, the sender's port and VLAN.
    key: Hashable
    # Claims with the same key and selector conflict, so their windows are disjoint.
    selector: Hashable
    start: float
    end: float
    slice: Slice
    sender: Endpoint
    receiver: Endpoint
    match: TrafficMatch | None
    is_multipoint: bool
    # Whether it selects by prefix or VLAN.
    is_by_port: bool = False

    def reversed(self) -> _Claim:
        return self._replace(sender=self.receiver, receiver=self.sender, match=self.match and self.match.reversed())

    def expand_match(self) -> TrafficMatch:
        """Return `match` with the prefixes that an omitted one stands for."""
        match = self.match or _ALL_TRAFFIC
        if self.sender.vlan or match.ip_version == 6:
            defaults = [_ANY_PREFIX.get(match.ip_version or 0)] * 2
        else:
            defaults = [f"{end.ip}/32" for end in (self.sender, self.receiver)]
        source, destination = match.source_prefix or defaults[0], match.destination_prefix or defaults[1]
        return match.model_copy(update={"source_prefix": source, "destination_prefix": destination})


def describe_other_slice(other: Slice, reader: Slice) -> str:
    """A tenant learns nothing about another's slices."""
    return f"slice {other.id}" if reader.request.tenant in (None, other.request.tenant) else HIDDEN_SLICE


class ClassifierRegistry:
    """A match may lie wholly inside another of the same tenant, since the more specific one then carries the packet."""

    def __init__(self) -> None:
        # By key and selector, in order of start.
        self._claims: dict[Hashable, dict[Hashable, list[_Claim]]] = {}
        self._claims_by_slice: dict[str, list[_Claim]] = {}
        self._port_claim_count = 0
        # Those of the draft that was checked last, which is usually registered next.
        self._checked_claims: list[_Claim] = []

    def register_slice(self, slice_: Slice) -> None:
        """Add one version's claims to those that its id has."""
        claims, self._checked_claims = self._checked_claims, []
        draft = claims[0].slice if claims else None
        is_checked = draft and draft.spec is slice_.spec and draft.hosts is slice_.hosts and draft.id == slice_.id
        for claim in claims if is_checked else _list_claims(slice_):
            self._claims_by_slice.setdefault(slice_.id, []).append(claim)
            insort(self._claims.setdefault(claim.key, {}).setdefault(claim.selector, []), claim, key=_get_start)
            self._port_claim_count += claim.is_by_port

    def unregister_slice(self, slice_id: str) -> None:
        for claim in self._claims_by_slice.pop(slice_id, ()):
            groups = self._claims[claim.key]
            claims = groups[claim.selector]
            index = bisect_left(claims, claim.start, key=_get_start)
            while claims[index] is not claim:
                index += 1
            del claims[index]
            self._port_claim_count -= claim.is_by_port
            if not claims:
                del groups[claim.selector]
                if not groups:
                    del self._claims[claim.key]

    def find_conflict(self, draft: Slice, wall_time: float) -> Rejection | None:
        """Compare `draft` with every other slice whose window overlaps its own, and with itself."""
        claims = self._checked_claims = _list_claims(draft)
        for index, claim in enumerate(claims):
            if claim.key in self._claims or self._port_claim_count or claim.is_by_port or draft.request.links:
                # A slice that has just expired has its rules until its removal completes.
                start = claim.start + START_TOLERANCE_S if is_future(draft, wall_time) else -math.inf
                for other in (
                    *self._iterate_concurrent(claim, start),
                    *(claims[:index] if draft.request.links else ()),
                ):
                    if rejection := _compare_claims(claim, other):
                        return rejection
        return None

    def _iterate_concurrent(self, claim: _Claim, start: float) -> Iterator[_Claim]:
        """Yield, for each selector that may cover the same packets, the claims that overlap `claim` in time."""
        keys: Iterable[Hashable]
        if not claim.is_by_port:
            keys = claim.key, (claim.sender.switch_port, 0), (claim.receiver.switch_port, 0)
        elif claim.sender.vlan:
            keys = (claim.key,)
        else:
            keys = claim.key, *[key for key in self._claims if isinstance(key, tuple) and claim.sender.ip in key]
        for key in keys:
            for claims in self._claims.get(key, {}).values():
                for index in reversed(range(bisect_left(claims, claim.end - START_TOLERANCE_S, key=_get_start))):
                    if (other := claims[index]).slice.id != claim.slice.id:
                        if other.end > start:
                            yield other
                        # While a change is in flight, a slice has two claims, whose windows may overlap.
                        elif index == 0 or claims[index - 1].slice.id != other.slice.id:
                            break


def _list_claims(slice_: Slice) -> list[_Claim]:
    spec, hosts = slice_.spec, slice_.hosts
    request, is_multipoint = spec.request, False
    if len(hosts) < 2 or not request.direct:
        return []
    pairs: list[tuple[str, str, TrafficMatch | None]]
    if request.is_chain:
        pairs = [(SOURCE, DESTINATION, request.match)] if request.destination else []
    else:
        pairs, is_multipoint = [], spec.is_multipoint
        for link_indices, members, match in list_link_groups(spec):
            ids = [member.node_id for member in members]
            ends = product(ids[:1], ids[1:]) if spec.links[link_indices[0]].has_hub else combinations(ids, 2)
            pairs += [(*pair, match) for pair in ends if all(key in spec.endpoints and key in hosts for key in pair)]
    start, claims = slice_.starts_at, []
    end = start + (request.lifetime_s or math.inf)
    for one, other, match in pairs:
        sender, receiver = hosts[one], hosts[other]
        if sender.vlan or (match and match.ip_version):
            for near, far, sent in ((sender, receiver, match), (receiver, sender, match and match.reversed())):
                key, selector = (near.switch_port, near.vlan), (near.ip, far.ip or far.name, sent, is_multipoint)
                claims.append(_Claim(key, selector, start, end, slice_, near, far, sent, is_multipoint, True))
            continue
        if sender.ip > receiver.ip:
            sender, receiver, match = receiver, sender, match and match.reversed()
        addresses = sender.ip, receiver.ip
        claims.append(
            _Claim(addresses, (match, is_multipoint), start, end, slice_, sender, receiver, match, is_multipoint)
        )
    return claims


def _compare_claims(claim: _Claim, other: _Claim) -> Rejection | None:
    for one in (claim,) if claim.is_by_port else (claim, claim.reversed()):
        for two in (other,) if other.is_by_port else (other, other.reversed()):
            is_same_ingress = (one.sender.switch_port, one.sender.vlan) == (two.sender.switch_port, two.sender.vlan)
            is_same_sender = one.sender.ip and one.sender.ip == two.sender.ip
            if (is_same_ingress or is_same_sender) and (relation := _find_conflicting_relation(one, two)):
                return _build_rejection(one, two, relation)
    return None


def _find_conflicting_relation(claim: _Claim, other: _Claim) -> str | None:
    """Both enter the network at the same place. Return what `other` does with the traffic of `claim`, if it matters."""
    match, other_match = claim.expand_match(), other.expand_match()
    if (claim.receiver.ip or claim.receiver.name) != (other.receiver.ip or other.receiver.name):
        prefixes = [parse_prefix(prefix) for each in (match, other_match) if (prefix := each.destination_prefix)]
        if claim.sender.vlan:
            is_disjoint = len(prefixes) == 2 and not prefixes[0].overlaps(prefixes[1])
            return None if is_disjoint else "already takes this VLAN to another end"
        # A default route is told apart by the receiver's MAC address.
        if not any(prefix.prefixlen for prefix in prefixes):
            return None
    if not match.overlaps(other_match):
        return None
    is_outer, is_inner = match.contains(other_match), other_match.contains(match)
    if not (is_outer or is_inner):
        return "carries part of this traffic, and neither match lies wholly inside the other"
    # Between equal matches, a connection of two ends takes precedence over a multipoint one.
    is_nested = is_outer != is_inner or claim.is_multipoint != other.is_multipoint
    is_allowed = is_nested and claim.slice.request.tenant == other.slice.request.tenant
    return None if is_allowed else "already carries this traffic"


def _build_rejection(claim: _Claim, other: _Claim, relation: str) -> Rejection:
    draft, ends = claim.slice, (claim.sender, claim.receiver)
    subject = "another of its links" if other.slice is draft else describe_other_slice(other.slice, draft)
    verb, separator, remark = relation.partition(",")
    reason = f"{subject} {verb} between {' and '.join(end.ip or end.name for end in ends)}{separator}{remark}"
    if other.start > other.slice.created_at and subject != HIDDEN_SLICE:
        reason += f", from {format_time(other.start)}"
    if claim.is_by_port or claim.is_multipoint:
        return Rejection(reason=f'{reason}; narrow one with "match"', constraint="match")
    advice = 'narrow one with "match", or request "direct": false and use the new slice\'s own address'
    return Rejection(reason=f"{reason}; {advice}", constraint="direct")
