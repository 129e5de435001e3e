"""A simulation's record of each request, and the metrics computed from the records."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from ryu_dcbns.agent.paper_equations import State, compute_throughput
from ryu_dcbns.model.decision import Rejection
from ryu_dcbns.model.embedding import Embedding, compute_rtt_ms
from ryu_dcbns.model.placement import Placement
from ryu_dcbns.model.request import SliceRequest, format_time
from ryu_dcbns.model.resources import ResourceVector
from ryu_dcbns.model.spec import PathConstraint, SliceSpec
from ryu_dcbns.model.topology import Topology


def compute_revenue(request: SliceRequest, default_lifetime_s: float = 1.0) -> float:
    """Return (CPU + the virtual links' bandwidth) x lifetime."""
    return (request.total_cpu + request.total_mbps) * (request.lifetime_s or default_lifetime_s)


def compute_cost(resources: ResourceVector, lifetime_s: float) -> float:
    """Return (CPU + the bandwidth booked on substrate links, as the mean of both directions) x lifetime."""
    resources = resources.to_hard(1.0)
    reserved_mbps = (sum(resources.forward_mbps.values()) + sum(resources.reverse_mbps.values())) / 2
    return (sum(resources.cpu.values()) + reserved_mbps) * lifetime_s


def measure_paths(spec: SliceSpec, embedding: Embedding, topology: Topology) -> tuple[float, float]:
    """Return the mean link count and round-trip time of the primary paths.

    A chain has one path, a graph one for each virtual link, and a tree one for each two nodes that communicate.
    """
    if spec.request.endpoints:
        paths = list(filter(None, embedding.iterate_bounded_paths(spec, PathConstraint(range(1), None, None))))
        links, path_count = [link for path in paths for link in path], len(paths)
    else:
        links, path_count = embedding.primary_links, 1 if spec.request.is_chain else len(spec.links)
    return (len(links) / path_count, compute_rtt_ms(topology, links) / path_count) if links else (0.0, 0.0)


@dataclass(slots=True)
class Record:
    """One request and its result. `state`, the utilizations, `reward` and `efficiency` are as of its arrival."""

    id: str
    request: SliceRequest
    state: State
    revenue: float
    # The reserved share of the network's CPU and of its link bandwidth, where a statistical slice counts as measured.
    node_utilization: float = 0.0
    link_utilization: float = 0.0
    embedding: Embedding | None = None
    # The same as one walk, for a chain.
    placement: Placement | None = None
    # The search that proposed the embedding.
    kind: str | None = None
    cost: float = 0.0
    path_length: float = 0.0
    path_rtt_ms: float = 0.0
    rejection: Rejection | None = None
    declined: bool = False
    # The error of a user's policy or solver.
    failure: str | None = None
    # Rejected by `max_concurrent`, without calling the policy.
    capped: bool = False
    # Equation 16 without its softmax factor, so that all policies compare; and with it, from the paper's policies.
    reward: float = 0.0
    agent_reward: float | None = None
    efficiency: float = 0.0
    decision_ms: float = 0.0
    preemption_count: int = 0
    is_preempted: bool = False
    # The share of its lifetime in which it was not preempted.
    served_share: float = 1.0

    @property
    def accepted(self) -> bool:
        return self.embedding is not None

    @property
    def revenue_served(self) -> float:
        return self.accepted * self.revenue * self.served_share

    def as_decision(self) -> dict[str, Any]:
        line: dict[str, Any] = {"id": self.id, "accepted": self.accepted}
        if self.accepted and self.request.start_at:
            line["start_at"] = format_time(self.request.start_at)
        if placement := self.placement:
            line |= {name: list(getattr(placement, name)) for name in ("function_nodes", "route", "route_links")}
            if placement.backup:
                line["backup"] = [
                    {"route": list(path.nodes), "route_links": list(path.links)} for path in placement.backup
                ]
        elif self.embedding:
            line |= self.embedding.to_document()
        elif self.rejection:
            line |= self.rejection.model_dump(exclude={"candidates"}, exclude_defaults=True)
        return line


@dataclass(frozen=True)
class Report:
    policy: str
    records: Sequence[Record]
    # From the first arrival to the last, and at least 1.
    duration_s: float
    # Values that only some runs have: a policy's own counts, and SLA violations under hidden faults.
    extras: dict[str, float] = field(default_factory=dict)
    # The share of statistical slices' usage samples with an overloaded link on the route.
    violation_share: float = 0.0

    def summary(self) -> dict[str, Any]:
        records = self.records
        times = [record.decision_ms for record in records if not record.capped] or [0.0]
        failures = [record.failure for record in records if record.failure]
        return {
            "policy": self.policy,
            **self._compute_metrics(records),
            "violation_share": self.violation_share,
            "declined": sum(record.declined for record in records),
            "evicted": sum(record.preemption_count > 0 for record in records),
            "decision_ms": {f"p{rank}": float(np.percentile(times, rank)) for rank in (50, 99)},
            "by_type": {
                name: self._compute_metrics([record for record in records if record.request.type == name])
                for name in sorted({record.request.type for record in records})
            },
            "by_state": {
                str(state): self._compute_metrics([record for record in records if record.state == state])
                for state in sorted({record.state for record in records})
            },
            "chosen_kinds": dict(Counter(record.kind for record in records if record.kind)),
            **({"policy_failures": len(failures), "first_failure": failures[0]} if failures else {}),
            **self.extras,
        }

    def _compute_metrics(self, records: Sequence[Record]) -> dict[str, Any]:
        accepted = [record for record in records if record.accepted]
        acceptance = compute_throughput(len(accepted), len(records))
        offered_revenue = sum([record.revenue for record in records])
        served_revenue = sum([record.revenue_served for record in accepted])
        cost = sum([record.cost * record.served_share for record in accepted])
        rejections = Counter([record.rejection.constraint for record in records if record.rejection])
        return {
            "requests": len(records),
            "accepted": len(accepted),
            "acceptance": acceptance,
            "revenue_share": served_revenue / offered_revenue if offered_revenue else acceptance,
            "revenue_to_cost": served_revenue / (cost or 1),
            "average_revenue": served_revenue / self.duration_s,
            "node_utilization": _compute_mean([record.node_utilization for record in records]),
            "link_utilization": _compute_mean([record.link_utilization for record in records]),
            "path_length": _compute_mean([record.path_length for record in accepted]),
            "path_rtt_ms": _compute_mean([record.path_rtt_ms for record in accepted]),
            "throughput": acceptance,
            "reward": _compute_mean([record.reward for record in accepted]),
            "resource_efficiency": _compute_mean([record.efficiency for record in accepted]),
            "rejections": dict(rejections.most_common()),
        }


def _compute_mean(values: list[float]) -> float:
    return fmean(values) if values else 0.0
