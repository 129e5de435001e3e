"""Makes the admission and embedding decision for each slice. It does no I/O; the controller and simulator share it."""

from collections.abc import Iterator

import numpy as np

from ryu_dcbns.agent.bandit import Arrays
from ryu_dcbns.agent.decision import AttachedCandidates, Decision
from ryu_dcbns.agent.guard import CallGuard, CooperativeTimeout, PolicyError
from ryu_dcbns.agent.learning_curve import LearningCurve
from ryu_dcbns.agent.policy import Offer, Policy
from ryu_dcbns.agent.registry import create_strategy
from ryu_dcbns.agent.rejections import RejectionAnalyzer
from ryu_dcbns.agent.solutions import Embeddings, SolutionCache, build_solution, copy_embedding
from ryu_dcbns.agent.strategy import Strategy
from ryu_dcbns.model.decision import Demand, Outcome, Rejection
from ryu_dcbns.model.embedding import Embedding
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.ledger import Ledger, Residual
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.placement import Placement
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.placement.backup import add_backups
from ryu_dcbns.placement.chain_validation import find_placement_violation
from ryu_dcbns.placement.problem import build_problem, get_link_indices
from ryu_dcbns.placement.routes import Routes
from ryu_dcbns.placement.solver import Solver
from ryu_dcbns.placement.solvers import graph_search
from ryu_dcbns.placement.validation import find_constraint_violation
from ryu_dcbns.placement.viability import Centrality

__all__ = ["Decision", "Engine"]

STATE_VERSION = 1
# Up to this many nodes, computing centrality takes less time than a decision, so it is never left stale.
_MAX_EAGER_CENTRALITY_NODES = 64


class Engine:
    """With `learning` off, a decision depends only on the ledger, the request and the requests before it.

    Under eventlet, pass `eventlet.Timeout` as `cooperative_timeout`, so that user code that waits is timed out.
    """

    def __init__(
        self,
        policy: str | Policy | Solver = "dcb",
        seed: int = 0,
        learning: bool = True,
        *,
        cooperative_timeout: CooperativeTimeout | None = None,
    ) -> None:
        if seed < 0:
            raise InvalidInputError(f"the seed should not be negative, got {seed}")
        self.policy = policy if isinstance(policy, str) else type(policy).__name__
        self.learning = learning
        self._guard = CallGuard(cooperative_timeout)
        self.strategy = create_strategy(policy, self._guard, seed, learning)
        self._analyzer = RejectionAnalyzer(self.policy, self.strategy)
        self._rng = np.random.default_rng(seed)
        self._centrality: Centrality | None = None
        self._centrality_job: tuple[Topology, Iterator[Centrality | None]] | None = None
        self._curve, self._solution_cache = LearningCurve(), SolutionCache()

    def warm_up(self, *, graphs: bool = False) -> None:
        """Compile, or load from the cache, this policy's kernels for chains and, with `graphs`, for all requests."""
        nodes, edges = [{"id": name} for name in "abc"], [{"source": a, "target": b} for a, b in ("ab", "bc", "ca")]
        ledger = Ledger(Topology(Network.parse({"nodes": nodes, "edges": edges})))
        request = SliceRequest(type="embb", cpu=[1], bandwidth_mbps=1, max_rtt_ms=9, lifetime_s=1, protected=True)
        demands = [Demand(request, "a", "b")]
        if graphs:
            graph_search.warm_up()
            link = {"source": "site", "target": "upf", "bandwidth_mbps": 1, "max_rtt_ms": 9}
            graph = {"nodes": [{"id": "site", "endpoint": "a"}, {"id": "upf", "cpu": 1}], "links": [link]}
            demands.append(Demand(SliceRequest.parse({"type": "embb", "lifetime_s": 1} | graph), None, None))
        scratch_engine = Engine(self.strategy.KERNEL_POLICY or self.policy)
        for now in (0.0, 2.0):
            for demand in demands:
                scratch_engine.decide(ledger, demand, now)

    def decide(self, ledger: Ledger | Residual, demand: Demand, now: float, *, dry_run: bool = False) -> Decision:
        """Reserves nothing. A dry run changes no state, so the same request then gets the same decision."""
        rng_state = self._rng.bit_generator.state if dry_run else None
        offer = self._build_offer(self.strategy, ledger.get_residual(), demand, now, dry_run)
        chosen, failure = None, None
        try:
            chosen = self.strategy.select_candidate(offer) if offer.candidate_count else None
        except PolicyError as error:
            failure = str(error)
        if rng_state is not None:
            self._rng.bit_generator.state = rng_state
        return self.finalize_decision(offer, chosen, failure)

    def build_offer(self, ledger: Ledger | Residual, demand: Demand, now: float, *, dry_run: bool = False) -> Offer:
        """The first half of `decide`, for a caller that selects the candidate itself."""
        return self._build_offer(self.strategy, ledger.get_residual(), demand, now, dry_run)

    def finalize_decision(self, offer: Offer, chosen: int | None, failure: str | None = None) -> Decision:
        """The second half of `decide`: validate the candidate at index `chosen`, and learn from the decision."""
        solutions, demand, spec = offer.solutions, offer.demand, offer.demand.spec
        solution, failure = None, failure or offer.failure
        if chosen is None and demand.is_admitted and solutions.kinds:
            chosen, failure = 0, None
        if chosen is not None:
            solution = self._solution_cache.get_solution(offer.topology, spec, solutions, chosen)
            if violation := (
                find_placement_violation(offer.residual, demand, solution.placement)
                if solution.placement
                else find_constraint_violation(offer.residual, demand, solution.embedding)
            ):
                solution, chosen, failure = None, None, f"its choice is invalid: {violation}"
        if offer.was_searched and not offer.dry_run and not demand.is_admitted:
            self.strategy.record_decision(offer, chosen, solution)
            reward = 0.0 if chosen is None or offer.scores is None else offer.scores.item(chosen)
            self._curve.add_decision(reward, self.strategy.prediction_error, solution is not None)
        embedding, placement = solution or (None, None)
        is_declined = solution is None and bool(solutions.kinds)
        kind = None if chosen is None else solutions.kinds[chosen]
        candidates = AttachedCandidates(offer.topology, spec, solutions, chosen, offer.scores, offer.uncertainties)
        return Decision(embedding, placement, is_declined, failure, offer.agent_reward, offer.now, kind, candidates)

    def adopt_embedding(self, residual: Residual, demand: Demand, embedding: Embedding | None, now: float) -> Decision:
        """Validate an embedding that the caller built; `None` declines the request. The policy learns nothing."""
        if embedding is None or (violation := find_constraint_violation(residual, demand, embedding)):
            failure = None if embedding is None else f"its embedding is invalid: {violation}"
            return Decision(None, None, True, failure, None, now, None, [], is_external=True)
        spec, solutions = demand.spec, Embeddings.from_embeddings("solver", [copy_embedding(embedding)])
        solution = build_solution(residual.topology, spec, solutions, 0)
        candidates = AttachedCandidates(residual.topology, spec, solutions, 0)
        return Decision(*solution, False, None, None, now, "solver", candidates, is_external=True)

    def add_backup(self, residual: Residual, demand: Demand, placement: Placement) -> Placement | None:
        """Return `placement` with backup paths, if they fit without a change to its route."""
        problem, topology = build_problem(residual, demand), residual.topology
        if problem is None or not all(link in topology.link_index for link in placement.route_links):
            return None
        nodes = [topology.node_index[node] for node in (placement.route[0], *placement.function_nodes)]
        row = [len(placement.route_links), *nodes, *get_link_indices(topology, placement.route_links)]
        routes = add_backups(problem, Routes(np.array([row], np.int32), ["current"], len(problem.cpu)), 1)
        protected = routes.build_placement(topology, 0) if routes.kinds == ["current"] else None
        return protected if protected and not find_placement_violation(residual, demand, protected) else None

    def explain_rejection(self, ledger: Ledger | Residual, demand: Demand, decision: Decision) -> Rejection:
        """Return the cause of a rejection, and the changes to the request with which this engine admits it."""
        residual, strategy, now = ledger.get_residual(), self.strategy.get_diagnostic_strategy(), decision.now
        return self._analyzer.explain_rejection(
            residual,
            demand,
            decision,
            lambda changed: self._build_offer(strategy, residual, changed, now, dry_run=True),
            lambda changed: self.decide(residual, changed, now, dry_run=True).embedding is not None,
        )

    def classify_rejection(self, residual: Residual, demand: Demand, decision: Decision) -> Rejection:
        """Return only a rejection's `constraint` and `reason`, from a few narrow searches. It changes no state."""
        return self._analyzer.classify_rejection(residual, demand, decision)

    def record_outcome(self, outcome: Outcome, now: float) -> None:
        if self.learning:
            self.strategy.record_outcome(outcome, now)

    def refresh_centrality(self, ledger: Ledger | Residual) -> bool:
        """Spend 1 to 2 ms on computing centrality, when the caller is idle. Return whether it is up to date."""
        if self._guard.is_active:
            # The topology's arrays are read-only, for which Numba would compile each kernel again.
            return False
        topology = ledger.topology
        if self._get_centrality(topology).measured:
            self._centrality_job = None
            return True
        if self._centrality_job is None or self._centrality_job[0] is not topology:
            self._centrality_job = topology, Centrality.measure_in_steps(topology)
        if centrality := next(self._centrality_job[1]):
            self._centrality, self._centrality_job = centrality, None
        return centrality is not None

    def export_state(self) -> Arrays:
        header = {"version": np.array(STATE_VERSION), "policy": np.array(self.policy), "curve": self._curve.to_array()}
        return header | self.strategy.export_state()

    def restore_state(self, state: Arrays) -> None:
        try:
            if state["version"].item() != STATE_VERSION:
                raise ValueError(f"it has format version {state['version']}, and this release reads {STATE_VERSION}")
            if state["policy"].item() != self.policy:
                raise ValueError(f"it was saved by policy {state['policy']}")
            for name, array in state.items():
                if array.dtype.kind != "U" and not np.isfinite(array).all():
                    raise ValueError(f"array {name} has a value that is not finite")
            curve = LearningCurve(state["curve"])
            self.strategy.restore_state(state)
        except (KeyError, ValueError, TypeError) as error:
            cause = f"it lacks array {error}" if isinstance(error, KeyError) else error
            raise InvalidInputError(f"the saved learning does not fit policy {self.policy}: {cause}") from None
        self._curve = curve

    def create_training_job(self) -> Arrays | None:
        """Return the input of `training.train_model`, once enough rewards have arrived since the last job."""
        return self.strategy.create_training_job() if self.learning else None

    def apply_training_result(self, result: Arrays) -> None:
        self.strategy.apply_training_result(result)

    def get_learning_curve(self) -> list[dict[str, float]]:
        return self._curve.to_rows()

    def _build_offer(self, strategy: Strategy, residual: Residual, demand: Demand, now: float, dry_run: bool) -> Offer:
        offer, topology = Offer(residual, demand, now, self._rng, dry_run), residual.topology
        if demand.request.is_chain:
            if (problem := build_problem(residual, demand)) is None:
                return offer
            offer.problem, propose = problem, strategy.propose_chain
        elif topology.node_ids and all(map(topology.node_index.__contains__, demand.endpoint_nodes.values())):
            propose = strategy.propose_graph
        else:
            return offer
        offer.centrality, offer.was_searched = self._get_centrality(topology), True
        propose(offer)
        return offer

    def _get_centrality(self, topology: Topology) -> Centrality:
        centrality = self._centrality
        if centrality is None or centrality.topology is not topology:
            if len(topology.node_ids) <= _MAX_EAGER_CENTRALITY_NODES:
                centrality = Centrality.measure(topology)
            elif centrality is None:
                centrality = Centrality(topology, np.zeros(len(topology.node_ids)), np.inf, measured=False)
            else:
                centrality = centrality.reindex_centrality(topology)
            self._centrality = centrality
        return centrality
