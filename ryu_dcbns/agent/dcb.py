"""The default policy: several candidates from priced searches, and a bandit that selects one or declines."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ryu_dcbns.agent.bandit import Arrays, NeuralLinear
from ryu_dcbns.agent.bid_prices import compute_bid_prices, has_bid_prices
from ryu_dcbns.agent.chain_candidates import complete_routes
from ryu_dcbns.agent.dcb_settings import CHAIN_SETTINGS, GRAPH_SETTINGS, find_setting
from ryu_dcbns.agent.demand_estimator import DemandEstimator
from ryu_dcbns.agent.features import FAILURE_SCORE_COLUMN, NO_FAILURE_SCORES
from ryu_dcbns.agent.graph_valuation import GRAPH_REVENUE_WEIGHT, GraphStatistics
from ryu_dcbns.agent.link_health import LinkCircuitBreaker
from ryu_dcbns.agent.pending_rewards import PendingReward, PendingRewards
from ryu_dcbns.agent.policy import Offer
from ryu_dcbns.agent.priced_embeddings import search_embeddings
from ryu_dcbns.agent.priced_routes import (
    FAULT_SURCHARGED_PRICE,
    LINK_COUNT,
    PRICE,
    RoutePricer,
)
from ryu_dcbns.agent.prices import REVENUE_WEIGHT
from ryu_dcbns.agent.setting_selector import SettingSelector
from ryu_dcbns.agent.solutions import Embeddings, Solution, build_solution
from ryu_dcbns.agent.strategy import Strategy
from ryu_dcbns.agent.weights import DEFAULT_WEIGHTS_PATH, TrainedWeights, load_weights
from ryu_dcbns.model.decision import Demand, Outcome
from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.model.placement import Placement
from ryu_dcbns.model.request import SLICE_TYPES, SliceRequest
from ryu_dcbns.model.resources import compute_resources
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.placement.graph_candidate import measure_embedding
from ryu_dcbns.placement.graph_pricing import compute_prices
from ryu_dcbns.placement.kernels import kernel
from ryu_dcbns.placement.problem import Floats, Problem, build_problem, get_link_indices
from ryu_dcbns.placement.routes import Routes

# The policy declines only after this many requests, and only while at least this share of them is blocked.
_MIN_REQUEST_COUNT = 50
_MIN_BLOCKING_RATE = 0.002

# The reward's price is this share of the price at mid-life, and the remainder of the price at admission.
_MIDLIFE_PRICE_WEIGHT = 0.5
# Rewards are clipped, so that one outlier cannot dominate the regression.
_MAX_REWARD_CORRECTION = 3.0
# A reward costs about a fifth of a decision, so after `_MIN_REQUEST_COUNT` only one decision in this many gets one.
_REWARD_INTERVAL = 4
_RETRAIN_SAMPLE_COUNT = 2500
_CHAIN_CONTEXT_KEY, _GRAPH_CONTEXT_KEY = "chain_context", "graph_context"


def may_decline(request: SliceRequest, arrivals: DemandEstimator | GraphStatistics) -> bool:
    """Return whether requests have been blocked, and `request` has a lifetime and no positive priority."""
    is_congested = arrivals.request_count >= _MIN_REQUEST_COUNT and arrivals.blocking_rate >= _MIN_BLOCKING_RATE
    return is_congested and request.lifetime_s is not None and request.priority <= 0


@kernel
def _score_candidates(
    prices: Floats, value: float, max_price_change: float, c: float, explores: bool, scores: Floats, bonuses: Floats
) -> tuple[int, float]:
    """Convert the bandit's corrections and deviations to scores and bonuses in place; return the best and its bound.

    Each is clipped to within `max_price_change` of the cheapest candidate's, so noise never selects a costly one.
    """
    cheapest = 0
    for index in range(len(prices)):
        if prices[index] < prices[cheapest]:
            cheapest = index
    correction, deviation, limit = scores[cheapest], bonuses[cheapest], max(max_price_change, 0.0) / prices[cheapest]
    best, weight = 0, 1.0 if explores else 0.0
    for index in range(len(prices)):
        scores[index] = math.log(value / prices[index]) + min(
            max(scores[index], correction - limit), correction + limit
        )
        bonuses[index] = c * min(max(bonuses[index], deviation - limit), deviation + limit)
        if scores[index] + weight * bonuses[index] > scores[best] + weight * bonuses[best]:
            best = index
    return best, scores[best] + weight * bonuses[best]


class Dcb(Strategy):
    """The reward is log(value / price), and declining earns 0.

    The price is known only at the slice's mid-life. It includes what its links and nodes cost then, and the time
    during which its SLA was violated.
    """

    SETTINGS: ClassVar = {
        "beam": 32.0,
        "c": 1.0,
        "clamp": 0.03,
        "weights": str(DEFAULT_WEIGHTS_PATH),
        "setting": "auto",
    }
    decline_detail = ", since its resources are worth more to the requests expected in its lifetime"

    def __init__(self, seed: int, learning: bool, **settings: Any) -> None:
        super().__init__(seed, learning, **settings)
        self.load_weights(load_weights(self.settings["weights"]))
        self._estimator, self._graph_statistics = DemandEstimator(), GraphStatistics()
        self._breaker, self._pending_rewards = LinkCircuitBreaker(), PendingRewards()
        self._beam_width = max(int(self.settings["beam"]), 1)

    def load_weights(self, weights: TrainedWeights) -> None:
        self.weights, self.bandit = weights.prices, NeuralLinear(weights.network, _RETRAIN_SAMPLE_COUNT)
        self._weights_by_setting = {setting.name: setting.scale_weights(self.weights) for setting in CHAIN_SETTINGS}
        fixed_setting = find_setting(self.settings["setting"])
        self._chain_selector = SettingSelector(CHAIN_SETTINGS, weights.chain_rewards, fixed_setting)
        self._graph_selector = SettingSelector(GRAPH_SETTINGS, weights.graph_rewards, fixed_setting)

    def get_selector(self, request: SliceRequest) -> SettingSelector:
        return self._chain_selector if request.is_chain else self._graph_selector

    def propose_chain(self, offer: Offer) -> None:
        problem, request = offer.problem, offer.request
        open_links: list[int] = []
        failure_scores = NO_FAILURE_SCORES
        if self._breaker.has_records:
            lifetime_ratio = self._estimator.compute_lifetime_ratio(request)
            open_links, failure_scores = self._breaker.assess_links(offer, lifetime_ratio)
        pricer = self._build_pricer(offer.topology, offer.demand, failure_scores)
        if open_links:
            # The other links must carry the avoided links' traffic too, so they are priced as if those were down.
            reduced_pricer = pricer._replace(statistics=pricer.statistics.exclude_links(open_links))
            if self._search_chain(offer, problem.exclude_links(open_links), reduced_pricer, PRICE):
                return
        metric = LINK_COUNT if self._chain_selector.setting.searches_shortest else PRICE
        if self._search_chain(offer, problem, pricer, FAULT_SURCHARGED_PRICE if open_links else metric) and open_links:
            totals = [failure_scores[offer.routes.get_links(index)].sum() for index in range(len(offer.routes))]
            routes = offer.routes.select_routes(_find_minima(totals))
            offer.routes, offer.prices, offer.bandit_inputs, offer.valuation = pricer.price_routes(problem, routes)

    def _build_pricer(self, topology: Topology, demand: Demand, failure_scores: Floats) -> RoutePricer:
        request, weights = demand.request, self._weights_by_setting[self._chain_selector.setting.name]
        statistics, lifetime_s = self._estimator.get_statistics(topology), self._estimator.get_lifetime_s(request)
        return RoutePricer(
            statistics, weights, SLICE_TYPES.index(request.type), lifetime_s, demand.revenue_factor, failure_scores
        )

    def _search_chain(self, offer: Offer, problem: Problem, pricer: RoutePricer, metric: int) -> bool:
        """Set the candidates of `offer`, and return whether there are any."""
        arguments = offer.centrality.betweenness, self._beam_width, metric
        result, protected = pricer.search_routes(problem, *arguments), offer.request.protected
        if protected or not result[0].kinds:
            routes = complete_routes(
                problem, result[0], lambda each: pricer.search_routes(each, *arguments)[0], protected
            )
            if not routes.kinds:
                return False
            result = pricer.price_routes(problem, routes)
        offer.routes, offer.prices, offer.bandit_inputs, offer.valuation = result
        return True

    def propose_graph(self, offer: Offer) -> None:
        statistics = self._graph_statistics
        open_links, failure_scores = self._breaker.assess_links(offer, statistics.compute_lifetime_ratio(offer.request))
        is_shortest = self._graph_selector.setting.searches_shortest and not open_links
        candidates = search_embeddings(offer, open_links, failure_scores, is_shortest)
        if not candidates:
            return
        totals = NO_FAILURE_SCORES
        if len(failure_scores):
            routes = (get_link_indices(offer.topology, each.build_embedding().primary_links) for each in candidates)
            totals = np.array([math.fsum(failure_scores[links]) for links in routes])
            if open_links:
                indices = _find_minima(totals.tolist())
                candidates, totals = [candidates[index] for index in indices], totals[indices]
        offer.embeddings = Embeddings.from_candidates("shortest" if is_shortest else "priced", candidates)
        statistics.price_candidates(offer, self.weights, [candidate.price for candidate in candidates], totals)

    def select_candidate(self, offer: Offer) -> int | None:
        assert offer.valuation
        request, (value, sla_penalty, min_cost, price_per_cost) = offer.request, offer.valuation
        # The network predicts the difference between the reward and what the current prices imply. It may move one
        # candidate's price against another's by at most `clamp`, as a share of the cheapest one's.
        offer.scores, offer.uncertainties = scores, bonuses = self.bandit.predict(offer.bandit_inputs)
        if has_bid_prices(offer):
            prices = compute_bid_prices(offer, self._estimator.get_statistics(offer.topology))
            max_price_change = self.settings["clamp"] * prices.min()
            best, _ = _score_candidates(prices, 1.0, max_price_change, self.settings["c"], True, scores, bonuses)
            return None if prices[best] > 1 and may_decline(request, self._estimator) else best
        max_price_change = self.settings["clamp"] * price_per_cost * min_cost
        best, upper_bound = _score_candidates(
            offer.prices, value, max_price_change, self.settings["c"], request.type != "urllc", scores, bonuses
        )
        is_chain = request.is_chain
        if not may_decline(request, self._estimator if is_chain else self._graph_statistics):
            return best
        features, setting = offer.bandit_inputs[best], self.get_selector(request).setting
        penalty_share = features.item(FAILURE_SCORE_COLUMN) * sla_penalty / offer.prices.item(best)
        revenue_weight = REVENUE_WEIGHT if is_chain else GRAPH_REVENUE_WEIGHT
        threshold = setting.compute_threshold(features, value, revenue_weight, penalty_share)
        return None if upper_bound < threshold and offer.state > 1 else best

    def record_decision(self, offer: Offer, chosen: int | None, solution: Solution | None) -> None:
        request, valuation = offer.request, offer.valuation
        if is_chain := request.is_chain:
            links = None if chosen is None else offer.routes.get_links(chosen)
            self._estimator.record_arrival(
                offer.topology, offer.problem, offer.demand, links, valuation.min_cost if valuation else None
            )
        else:
            self._graph_statistics.record_arrival(offer)
        selector = self._chain_selector if is_chain else self._graph_selector
        selector.record_arrival(valuation and offer.bandit_inputs, chosen is not None)
        if not self.learning:
            return
        if solution:
            self._breaker.start_trials(solution, offer.now)
        if pending := self._pending_rewards.pop_due_reward(offer.now):
            self._apply_reward(pending, offer.residual)
        request_count = (self._estimator if is_chain else self._graph_statistics).request_count
        if offer.scores is not None and (request_count <= _MIN_REQUEST_COUNT or request_count % _REWARD_INTERVAL == 0):
            self._defer_reward(offer, int(offer.scores.argmax()) if chosen is None else chosen, solution)

    def record_outcome(self, outcome: Outcome, now: float) -> None:
        self._breaker.record_outcome(outcome, now)
        if outcome.violated:
            self._pending_rewards.record_violation(outcome, now)

    def _get_lifetime_s(self, request: SliceRequest) -> float:
        return (
            self._estimator.get_lifetime_s(request)
            if request.is_chain
            else self._graph_statistics.get_lifetime_s(request)
        )

    def _defer_reward(self, offer: Offer, index: int, solution: Solution | None) -> None:
        """A declined candidate gets a reward too, or the bandit could never learn that declining was wrong."""
        assert offer.valuation
        demand, spec = offer.demand, offer.demand.spec
        pending = PendingReward(
            offer.now + self._get_lifetime_s(offer.request) / 2,
            Demand(
                demand.request,
                demand.source,
                demand.destination,
                pinned_nodes=demand.pinned_nodes,
                compiled_spec=spec,
                revenue_factor=demand.revenue_factor,
            ),
            solution or build_solution(offer.topology, spec, offer.solutions, index),
            solution is not None,
            offer.bandit_inputs[index],
            offer.prices.item(index),
            offer.valuation.sla_penalty,
        )
        self._pending_rewards.push_reward(pending)

    def _apply_reward(self, pending: PendingReward, residual: Residual) -> None:
        """Price the embedding again on `residual`, as if the slice requested it now, and update the bandit."""
        failure_score, sla_penalty = pending.bandit_inputs.item(FAILURE_SCORE_COLUMN), pending.sla_penalty
        initial_price = max(pending.price - failure_score * sla_penalty, 0.0)
        topology, (embedding, placement) = residual.topology, pending.solution
        if not all(link in topology.link_index for route in embedding.routes for link in route.links) or not all(
            node in topology.node_index for node in embedding.node_mapping.values()
        ):
            # One of its own links or nodes is down, so it has no current price.
            current_price = initial_price
        elif placement:
            current_price = self._reprice_chain(pending, placement, residual)
        else:
            current_price = self._reprice_graph(pending, residual)
        # A declined candidate carried no packets, so its failure score is the best estimate.
        violated_share = failure_score
        if pending.is_reserved:
            violated_share = min(pending.violated_s / (self._get_lifetime_s(pending.demand.request) / 2), 1.0)
        price = initial_price + _MIDLIFE_PRICE_WEIGHT * (current_price - initial_price) + violated_share * sla_penalty
        correction = math.log(pending.price / price) if price > 0 else _MAX_REWARD_CORRECTION
        self.bandit.update(pending.bandit_inputs, min(max(correction, -_MAX_REWARD_CORRECTION), _MAX_REWARD_CORRECTION))
        self.prediction_error = self.bandit.error

    def _reprice_chain(self, pending: PendingReward, placement: Placement, residual: Residual) -> float:
        topology, request, problem = residual.topology, pending.demand.request, build_problem(residual, pending.demand)
        assert problem
        start, *nodes = [topology.node_index[node] for node in (placement.route[0], *placement.function_nodes)]
        links = get_link_indices(topology, placement.route_links)
        if pending.is_reserved:
            for node, cores in zip(nodes, request.cpu, strict=True):
                problem.free_cpu[node] = min(problem.free_cpu.item(node) + cores, topology.cpu.item(node))
            for link in links:
                free_mbps = problem.free_mbps.item(link) + request.bandwidth_mbps
                problem.free_mbps[link] = min(free_mbps, topology.bandwidth_mbps.item(link))
        routes = Routes(np.array([[len(links), start, *nodes, *links]], np.int32), (), len(nodes))
        return self._build_pricer(topology, pending.demand, NO_FAILURE_SCORES).price_routes(problem, routes)[1].item()

    def _reprice_graph(self, pending: PendingReward, residual: Residual) -> float:
        demand, embedding = pending.demand, pending.solution.embedding
        if pending.is_reserved:
            residual = residual.add_resources(compute_resources(demand.spec, embedding))
        cost = measure_embedding(residual, demand.spec, embedding, compute_prices(residual, demand)).price
        # The cost is infinite if a declined candidate no longer fits.
        return (
            cost * self._graph_statistics.compute_price_per_cost(demand.request, self.weights)
            if cost < math.inf
            else pending.price
        )

    def export_state(self) -> Arrays:
        state = self.bandit.export_state() | self._estimator.export_state() | self._graph_statistics.export_state()
        state |= {
            _CHAIN_CONTEXT_KEY: self._chain_selector.export_state(),
            _GRAPH_CONTEXT_KEY: self._graph_selector.export_state(),
        }
        return state | self._breaker.export_state() | {"prices": np.array(self.weights)}

    def restore_state(self, state: Arrays) -> None:
        if not np.array_equal(state["prices"], self.weights):
            raise ValueError("it was learned with other price weights")
        chain_selector = self._chain_selector.copy_with_state(state.get(_CHAIN_CONTEXT_KEY))
        graph_selector = self._graph_selector.copy_with_state(state.get(_GRAPH_CONTEXT_KEY))
        self.bandit, self._estimator, self._graph_statistics, self._breaker = (
            self.bandit.copy_with_state(state),
            DemandEstimator.from_state(state),
            GraphStatistics.from_state(state),
            LinkCircuitBreaker.from_state(state),
        )
        self._chain_selector, self._graph_selector = chain_selector, graph_selector
        self.prediction_error = self.bandit.error

    def create_training_job(self) -> Arrays | None:
        return self.bandit.create_training_job()

    def apply_training_result(self, result: Arrays) -> None:
        self.bandit.load_model(result)


class RandomChoice(Dcb):
    """A uniformly random one of `dcb`'s candidates."""

    SETTINGS: ClassVar = Dcb.SETTINGS | {"setting": "balanced"}

    def select_candidate(self, offer: Offer) -> int | None:
        return int(offer.rng.integers(offer.candidate_count))


def _find_minima(values: Sequence[float]) -> list[int]:
    minimum = min(values)
    return [index for index, value in enumerate(values) if value == minimum]
