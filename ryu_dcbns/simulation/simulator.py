"""Runs a trace through the controller's own slice lifecycle, with no switches."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from ryu_dcbns.agent import paper_equations as equations
from ryu_dcbns.agent.engine import Decision, Engine
from ryu_dcbns.agent.policy import Offer, Policy
from ryu_dcbns.model.decision import AdmissionRejectedError, Demand, Rejection
from ryu_dcbns.model.embedding import Embedding
from ryu_dcbns.model.errors import DcbnsError, InvalidInputError
from ryu_dcbns.model.health import Health
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.usage import UsageSettings
from ryu_dcbns.placement.solver import Solver
from ryu_dcbns.simulation.driver import SimulatedController
from ryu_dcbns.simulation.faults import Faults, LossyLinks
from ryu_dcbns.simulation.metrics import Record, Report, compute_cost, compute_revenue, measure_paths
from ryu_dcbns.simulation.trace_check import resolve_trace
from ryu_dcbns.simulation.usage import UsageFeed
from ryu_dcbns.slicing.effects import Effect, Plan, PublishEvent
from ryu_dcbns.slicing.events import CreateSlices, HealthReported, UsageMeasured
from ryu_dcbns.slicing.overbooking import restate_rejection
from ryu_dcbns.slicing.rejections import NOT_DIAGNOSED, PlacementRejectedError
from ryu_dcbns.slicing.states import UNPLACED

# Under faults each slice is measured once a second, so the trace's length is bounded.
MAX_MEASURED_S = 1_000_000
# The controller reports loss once it has lasted this many readings.
_DETECTION_READINGS = 3
_MET, _INCONCLUSIVE = Health("met", conclusive=True), Health("met")


class Simulator:
    """`step` applies the policy's decision on the next request.

    To make that decision instead, call `get_offer` and `apply_action`, or `get_demand` and `apply_embedding`.
    With `diagnose`, a rejection also names the bottleneck and what would fit, which takes many more searches.
    With `overload_moves`, statistical slices are moved off links that near overload, as they are live.
    """

    def __init__(
        self,
        network: Network,
        requests: Sequence[SliceRequest],
        policy: str | Policy | Solver = "dcb",
        seed: int = 0,
        *,
        learning: bool = True,
        max_concurrent: int | None = None,
        faults: Faults | None = None,
        diagnose: bool = False,
        overload_moves: bool = False,
    ) -> None:
        self._arrivals = resolve_trace(network, requests)
        self._start = self._arrivals[0].time if self._arrivals else 0.0
        self._duration_s = max(self._arrivals[-1].time - self._start if self._arrivals else 0.0, 1.0)
        if faults and self._duration_s > MAX_MEASURED_S:
            raise InvalidInputError(f"with hidden faults, a trace may span at most {MAX_MEASURED_S:,} s")
        self.records: list[Record] = []
        # By slice id: the record and start time of each slice that has not expired.
        self._admitted: dict[str, tuple[Record, float]] = {}
        self._totals = dict.fromkeys(("slice_seconds", "violated_slice_seconds", "moves"), 0.0)
        self.engine = Engine(policy, seed, learning)
        options = {"remediates": faults.heal, "reports_outcomes": faults.report} if faults else {}
        usage = UsageSettings(relieves_overload=overload_moves)
        self._controller = SimulatedController(
            network, self.engine, self._start, self._observe_effect, usage=usage, **options
        )
        self._usage_feed, self._overload_moves = UsageFeed(), overload_moves
        self.ledger, self.table = self._controller.manager.ledger, self._controller.manager.table
        self.engine.warm_up(graphs=not all(request.is_chain for request in requests))
        while not self.engine.refresh_centrality(self.ledger):
            pass
        self._max_concurrent = math.inf if max_concurrent is None else max_concurrent
        self._explain_rejection = self.engine.explain_rejection if diagnose else self.engine.classify_rejection
        topology = self.ledger.topology
        self._total_cpu, self._total_mbps = float(topology.cpu.sum()), float(topology.bandwidth_mbps.sum())
        self._offer: Offer | None = None
        self._offer_time_s = 0.0
        self._lossy_links = faults and LossyLinks(faults, self.ledger.topology.link_ids, seed)
        self._measured_s = 0
        self._lossy_readings: Counter[str] = Counter()

    @property
    def done(self) -> bool:
        return len(self.records) == len(self._arrivals)

    def step(self) -> Record:
        self._advance_to_arrival()
        return self._submit_request(None)

    def get_offer(self) -> Offer:
        """Return the next request with its candidates, of which there may be none."""
        if self._offer is None:
            request, started_at = self._advance_to_arrival(), perf_counter()
            self._offer = self._controller.manager.build_offer(request, self._controller.now)
            if self._is_capped():
                self._offer.discard_candidates()
            self._offer_time_s = perf_counter() - started_at
        return self._offer

    def apply_action(self, index: int | None) -> Record:
        """Accept the offer's candidate at `index`, or decline the request."""
        offer = self.get_offer()
        if index is not None and not 0 <= index < offer.candidate_count:
            raise InvalidInputError(f"there is no candidate {index}; the offer has {offer.candidate_count}")
        return self._submit_request(
            None if self._is_capped() else self.engine.finalize_decision(offer, index and int(index))
        )

    def get_demand(self) -> Demand:
        """Return the next request with its endpoints resolved. `ledger` then has the free capacity at its arrival."""
        return self._controller.manager.build_demand(self._advance_to_arrival(), self._controller.now)[0]

    def apply_embedding(self, embedding: Embedding | None) -> Record:
        """Accept the next request on `embedding` if that is valid, and otherwise reject it."""
        demand, residual = self._controller.manager.build_demand(self._advance_to_arrival(), self._controller.now)
        if self._is_capped():
            return self._submit_request(None)
        return self._submit_request(self.engine.adopt_embedding(residual, demand, embedding, self._controller.now))

    def compute_revenue(self, request: SliceRequest) -> float:
        """A request without a lifetime counts for the duration of the trace."""
        return compute_revenue(request, self._duration_s)

    def report(self) -> Report:
        extras = self.engine.strategy.get_statistics() | (self._totals if self._lossy_links else {})
        if self._overload_moves:
            extras["moves"] = self._totals["moves"]
        violation_share = self._usage_feed.violation_count / (self._usage_feed.sample_count or 1)
        return Report(self.engine.policy, self.records, self._duration_s, extras, violation_share)

    def _is_capped(self) -> bool:
        return len(self.table.entries) - len(self.table.bookings) >= self._max_concurrent

    def _advance_to_arrival(self) -> SliceRequest:
        if self.done:
            raise InvalidInputError("the trace has no more requests")
        arrival = self._arrivals[len(self.records)]
        while self._lossy_links and self._start + self._measured_s + 1 <= arrival.time:
            self._measured_s += 1
            self._advance_to(self._start + self._measured_s)
            self._measure_slices(self._lossy_links)
        self._advance_to(arrival.time)
        return arrival.request

    def _advance_to(self, time: float) -> None:
        self._reveal_usage(time)
        self._controller.advance_to(time)

    def _reveal_usage(self, end_time: float) -> None:
        """Pass the manager each usage sample before `end_time`, at its time."""
        overbooking = self._controller.manager.overbooking
        while (time := self._usage_feed.get_next_time()) < end_time:
            self._controller.advance_to(time)
            usages = self._usage_feed.measure_usage(overbooking.list_entries(), self.ledger.get_residual())
            self._controller.dispatch_event(UsageMeasured(usages))
            if self.engine.learning and not self.done and (job := overbooking.forecaster.create_training_job()):
                from ryu_dcbns.agent.usage_training import train_usage_model

                overbooking.forecaster.apply_training_result(train_usage_model(job))

    def _submit_request(self, decision: Decision | None) -> Record:
        """Only the manager's handling of the request is timed; the metrics and the rejection's reason are not."""
        request_id, _, request, usage_mbps = self._arrivals[len(self.records)]
        residual = self.ledger.get_residual()
        remaining = equations.Remaining.from_residual(residual)
        record = Record(request_id, request, remaining.state, self.compute_revenue(request), capped=self._is_capped())
        record.node_utilization = 1 - remaining.cpu / self._total_cpu if self._total_cpu else 0.0
        used_mbps, overbooking = self._total_mbps - remaining.mbps, self._controller.manager.overbooking
        if overbooking.slices:
            used_mbps = float(overbooking.get_link_loads().measured_mbps.sum())
        record.link_utilization = used_mbps / self._total_mbps if self._total_mbps else 0.0
        if record.capped:
            reason = f"the number of active slices has reached max_concurrent, {self._max_concurrent}"
            record.rejection = Rejection(reason=reason, constraint="max_concurrent")
        else:
            reply = self._controller.dispatch_event(CreateSlices([request], diagnose=False, decision=decision))
            assert reply
            record.decision_ms = 1000 * (self._controller.handling_time_s + self._offer_time_s)
            if reply.error is None:
                self._record_admission(record, reply.plans[0], remaining)
                if usage_mbps:
                    self._usage_feed.add_slice(reply.plans[0].slice, usage_mbps)
            else:
                self._record_rejection(record, reply.error)
        self.records.append(record)
        self._offer, self._offer_time_s = None, 0.0
        if self.done:
            self._reveal_usage(math.inf)
            # A preempted slice earns again if it returns before it expires.
            while self.table.by_state[UNPLACED] and (deadline := self._controller.manager.get_deadline()) < math.inf:
                self._controller.advance_to(deadline)
        elif (job := self.engine.create_training_job()) is not None:
            from ryu_dcbns.agent.training import train_model

            self.engine.apply_training_result(train_model(job))
        return record

    @staticmethod
    def _record_decision(record: Record, decision: Decision) -> None:
        record.embedding, record.placement, record.kind = decision.embedding, decision.placement, decision.kind
        record.agent_reward, record.failure = decision.agent_reward, decision.failure
        record.declined = decision.declined and not decision.failure

    def _record_admission(self, record: Record, plan: Plan, remaining: equations.Remaining) -> None:
        assert plan.decision
        self._record_decision(record, plan.decision)
        assert record.embedding
        request, embedding = record.request, record.embedding
        self._admitted[plan.slice.id] = record, plan.slice.starts_at
        record.cost = compute_cost(plan.resources, request.lifetime_s or self._duration_s)
        record.path_length, record.path_rtt_ms = measure_paths(plan.slice.spec, embedding, self.ledger.topology)
        allocation = equations.Allocation.from_request(request, len(embedding.primary_links))
        record.reward = equations.compute_reward(allocation, remaining)
        record.efficiency = equations.compute_resource_efficiency(allocation, remaining)

    def _record_rejection(self, record: Record, error: Exception) -> None:
        if not isinstance(error, DcbnsError):
            raise error
        if not isinstance(error, AdmissionRejectedError):
            record.rejection = Rejection(reason=str(error), constraint="request")
            return
        record.rejection = (
            error.explain() if isinstance(error, PlacementRejectedError) and error.explain else error.rejection
        )
        if isinstance(error, PlacementRejectedError) and error.demand and error.decision and error.residual:
            self._record_decision(record, error.decision)
            if record.rejection is NOT_DIAGNOSED:
                record.rejection = restate_rejection(
                    self._explain_rejection(error.residual, error.demand, error.decision), error.demand
                )

    def _observe_effect(self, effect: Effect) -> None:
        if not isinstance(effect, PublishEvent) or effect.subject not in self._admitted:
            return
        record, started_at = self._admitted[effect.subject]
        if effect.kind == "expired":
            del self._admitted[effect.subject], self._lossy_readings[effect.subject]
        elif effect.kind == "moved":
            self._totals["moves"] += 1
            del self._lossy_readings[effect.subject]
        elif effect.kind == "preempted" or (effect.kind == "recovered" and record.is_preempted):
            record.is_preempted = effect.kind == "preempted"
            age_s = max(self._controller.now - started_at, 0.0)
            remaining_share = max(0.0, 1 - age_s / (record.request.lifetime_s or self._duration_s))
            record.preemption_count += record.is_preempted
            record.served_share += -remaining_share if record.is_preempted else remaining_share

    def _measure_slices(self, lossy_links: LossyLinks) -> None:
        """Report one second of every slice's traffic."""
        lossy_links.advance_to(self._measured_s)
        for slice_ in self.table.list_slices():
            if slice_.embedding is None or slice_.state == "scheduled":
                continue
            faulty_links = tuple(filter(lossy_links.link_ids.__contains__, slice_.embedding.primary_links))
            self._totals["slice_seconds"] += 1
            self._totals["violated_slice_seconds"] += bool(faulty_links)
            readings = self._lossy_readings[slice_.id] = self._lossy_readings[slice_.id] + 1 if faulty_links else 0
            health = _INCONCLUSIVE if readings else _MET
            if readings >= _DETECTION_READINGS:
                health = Health("violated", "packets are lost", blamed_links=faulty_links, conclusive=True)
            self._controller.dispatch_event(HealthReported(slice_.id, health))


def simulate(
    network: Network,
    requests: Sequence[SliceRequest],
    policy: str | Policy | Solver = "dcb",
    seed: int = 0,
    *,
    progress: Callable[[int], object] | None = None,
    **options: Any,
) -> Report:
    """Run the whole trace. `progress` is called with 1 after each request, and `options` are `Simulator`'s."""
    simulator = Simulator(network, requests, policy, seed, **options)
    while not simulator.done:
        simulator.step()
        if progress:
            progress(1)
    return simulator.report()
