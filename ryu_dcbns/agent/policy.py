"""The interface of a user's policy.

class Fastest(Policy):
    def choose(self, offer):
        return min(offer.candidates, key=lambda candidate: candidate.rtt_ms)
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType

import numpy as np

from ryu_dcbns.agent.features import compute_embedding_features
from ryu_dcbns.agent.paper_equations import Remaining, State
from ryu_dcbns.agent.priced_routes import Valuation
from ryu_dcbns.agent.solutions import Embeddings, build_solution
from ryu_dcbns.model.decision import Demand, Outcome
from ryu_dcbns.model.embedding import Route
from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.placement.problem import Floats, Problem, get_link_indices
from ryu_dcbns.placement.routes import Routes
from ryu_dcbns.placement.viability import Centrality

MAX_CANDIDATES = 8
_WRITABLE_FIELDS = ("score", "uncertainty")


@dataclass(eq=False)
class Candidate:
    """One feasible embedding. Only `score` and `uncertainty` can be set, and they appear in explanations."""

    kind: str
    # A chain's walk. It is empty for a graph or multipoint request.
    route: tuple[str, ...]
    # Every link crossing outside the backups.
    route_links: tuple[str, ...]
    function_nodes: tuple[str, ...]
    # The substrate node of each virtual node, and the path or tree of each virtual link.
    node_mapping: Mapping[str, str]
    link_mapping: tuple[Route, ...]
    hops: int
    # Of the chain, or else of the slowest path.
    rtt_ms: float
    # The least free bandwidth on its links before the reservation, and the least free CPU on its nodes after it.
    bottleneck_mbps: float
    spare_cpu: float
    # The expected cost of the reservation to later requests, where an average request has value 1.
    price: float
    features: Floats = field(repr=False)
    score: float = 0.0
    uncertainty: float = 0.0

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dataclass_fields__ and name in vars(self) and name not in _WRITABLE_FIELDS:
            raise AttributeError(
                f"Candidate.{name} is read-only: a policy sets only score and uncertainty, and a Solver builds routes"
            )
        super().__setattr__(name, value)


class Offer:
    """A request and its candidates, on an immutable snapshot of the residual capacity."""

    # The engine and the built-in policies set these. Each array has one row for each candidate.
    routes = Routes(np.empty((0, 0), np.int32), (), 0)
    embeddings = Embeddings()
    centrality: Centrality
    problem: Problem
    prices: Floats
    bandit_inputs: Floats
    valuation: Valuation | None = None
    scores: Floats | None = None
    uncertainties: Floats | None = None
    agent_reward: float | None = None
    # False if no search ran, because the network is empty or lacks an endpoint's node.
    was_searched = False
    # Why a solver's result was discarded.
    failure: str | None = None

    def __init__(
        self, residual: Residual, demand: Demand, now: float, rng: np.random.Generator, dry_run: bool = False
    ) -> None:
        self.residual, self.topology, self.demand = residual, residual.topology, demand
        self.request: SliceRequest = demand.request
        self.now, self.rng, self.dry_run = now, rng, dry_run

    @property
    def solutions(self) -> Routes | Embeddings:
        return self.embeddings if self.embeddings.kinds else self.routes

    @property
    def candidate_count(self) -> int:
        return len(self.embeddings.kinds or self.routes.kinds)

    def discard_candidates(self) -> None:
        self.routes, self.embeddings = Offer.routes, Offer.embeddings

    @cached_property
    def remaining(self) -> Remaining:
        return Remaining.from_residual(self.residual)

    @property
    def state(self) -> State:
        return self.remaining.state

    @cached_property
    def revenue_rate(self) -> float:
        """The request's revenue per second: its cores plus the Mbit/s of its virtual links."""
        return self.demand.revenue_factor * (self.request.total_cpu + self.request.total_mbps)

    @cached_property
    def free_cpu(self) -> dict[str, float]:
        return dict(zip(self.topology.node_ids, self.residual.free_cpu.tolist(), strict=True))

    @cached_property
    def free_mbps(self) -> dict[str, float]:
        return dict(zip(self.topology.link_ids, self.residual.free_mbps.tolist(), strict=True))

    @cached_property
    def features(self) -> Floats:
        """One row of `FEATURE_NAMES` for each candidate."""
        if not self.embeddings:
            return self.bandit_inputs
        spec = self.demand.spec
        columns = [compute_embedding_features(self.residual, spec, build()) for build in self.embeddings.builders]
        return np.hstack((self.bandit_inputs, columns))

    @cached_property
    def candidates(self) -> list[Candidate]:
        return [self._build_candidate(index) for index in range(self.candidate_count)]

    def list_shared_arrays(self) -> list[np.ndarray]:
        """Return the writable arrays that user code can reach and that outlive this offer."""
        return [value for value in vars(self.topology).values() if isinstance(value, np.ndarray)]

    def _build_candidate(self, index: int) -> Candidate:
        topology, residual, spec = self.topology, self.residual, self.demand.spec
        solution = build_solution(topology, spec, self.solutions, index)
        links, function_nodes = solution.route_links, solution.list_function_nodes(spec)
        free_cpu = residual.free_cpu[[topology.node_index[node] for node in function_nodes]]
        features = self.features[index].copy()
        features.setflags(write=False)
        return Candidate(
            kind=self.solutions.kinds[index],
            route=solution.route,
            route_links=links,
            function_nodes=tuple(function_nodes),
            node_mapping=MappingProxyType(solution.embedding.node_mapping),
            link_mapping=solution.embedding.link_mapping,
            hops=len(links),
            rtt_ms=solution.compute_rtt_ms(topology, spec),
            bottleneck_mbps=float(residual.free_mbps[get_link_indices(topology, links)].min(initial=np.inf)),
            spare_cpu=float((free_cpu - list(spec.functions.values())).min(initial=np.inf)),
            price=self.prices.item(index),
            features=features,
        )


class Policy:
    """Only `choose` is required. An exception, a timeout or an invalid result rejects that request, with the reason."""

    def choose(self, offer: Offer) -> Candidate | int | None:
        """Return one of `offer.candidates`, which is never empty, or its index, or `None` to decline.

        Change no state here: dry runs call it too.
        """
        raise NotImplementedError("a policy needs a choose(self, offer) method")

    def learn(self, offer: Offer, chosen: Candidate | None) -> None:
        """Called after each decision that is not a dry run, unless learning is disabled."""

    def observe(self, outcome: Outcome, now: float) -> None:
        """Called with each SLA measurement of a slice, unless learning is disabled."""
