"""Turns a slice into a plan, by asking the engine on an immutable snapshot. Nothing here reserves anything."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ryu_dcbns.agent.decision import AttachedCandidates, Decision
from ryu_dcbns.agent.solutions import Embeddings, build_solution
from ryu_dcbns.model.decision import Demand, Rejection
from ryu_dcbns.model.embedding import Embedding, compute_rtt_ms
from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.resources import ResourceVector
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.spec import DESTINATION, SOURCE
from ryu_dcbns.model.view import SwitchTopology
from ryu_dcbns.placement.constrained_search import find_chain_embedding, route_virtual_links
from ryu_dcbns.slicing.calendar import is_future
from ryu_dcbns.slicing.context import Context
from ryu_dcbns.slicing.effects import Plan
from ryu_dcbns.slicing.hosts import find_host_link_shortfall, list_server_ids, locate_host
from ryu_dcbns.slicing.load_index import NO_CHANGES, WhatIf
from ryu_dcbns.slicing.overbooking import Overbooking
from ryu_dcbns.slicing.restrictions import Exclusion, get_endpoint_nodes

_CONSTRAINED_KIND = "constrained"
_CPU_DEFICIT = 1e-3


class PlanOptions(NamedTuple):
    # An admitted slice cannot be declined, keeps its server if it can, and teaches the policy nothing.
    is_admitted: bool = True
    dry_run: bool = True
    what_if: WhatIf = NO_CHANGES
    avoid_links: frozenset[str] = frozenset()
    # Plan a protected slice without its backup.
    omit_backup: bool = False
    # The node that each of these functions must stay on.
    pins: Mapping[str, str] = {}
    # The embedding to stay close to. With `keeps_routes`, a virtual link moves only if its route no longer fits.
    previous: Embedding | None = None
    keeps_routes: bool = True
    # Plan a hard slice as if statistical slices sent nothing.
    ignores_forecast: bool = False
    ignores_drains: bool = False


class PlanFailure(NamedTuple):
    """Why `draft` has no plan: a `rejection`, or else the engine's `decision` on `demand` and `residual`."""

    draft: Slice
    options: PlanOptions
    rejection: Rejection | None = None
    demand: Demand | None = None
    residual: Residual | None = None
    decision: Decision | None = None

    @property
    def is_declined(self) -> bool:
        return self.decision is not None and self.decision.declined


class Planner:
    def __init__(self, context: Context, overbooking: Overbooking) -> None:
        self._context, self._overbooking = context, overbooking

    def find_plan(
        self, draft: Slice, options: PlanOptions, residual: Residual | None = None, decision: Decision | None = None
    ) -> Plan | PlanFailure:
        """Place `draft`, by default on what is free during its window. `decision` is one that the driver made."""
        context = self._context
        residual = residual or context.calendar.get_residual(draft, context.wall_time, options.what_if)
        has_host_limits = context.snapshot.host_link_mbps or context.snapshot.switch_topology.unmatched_switches
        if has_host_limits and (rejection := self._check_hosts(draft, residual, options)):
            return PlanFailure(draft, options, rejection)
        demand, residual = self.build_demand(draft, residual, options)
        if options.is_admitted and demand.end_nodes is not None:
            server = draft.hosts.get(DESTINATION)
            if server and server == locate_host(server, context.snapshot):
                # Connections survive a move only if the server stays the same.
                is_same = np.arange(len(demand.end_nodes)) == residual.topology.node_index[server.node]
                decision = self._decide(residual, replace(demand, end_nodes=demand.end_nodes & is_same), options)
                decision = decision if decision.embedding else None
        if decision is None or (decision.embedding and demand.request.via and decision.kind != _CONSTRAINED_KIND):
            decision = self._decide(residual, demand, options)
        if (embedding := decision.embedding) is None:
            return PlanFailure(draft, options, None, demand, residual, decision)
        if demand.end_nodes is not None and decision.placement:
            draft = context.servers.assign_servers(draft, {DESTINATION: decision.placement.route[-1]}, residual)
        elif demand.allowed_nodes and (context.is_live or context.servers.servers):
            nodes = {node_id: embedding.node_mapping[node_id] for node_id in list_server_ids(draft)}
            draft = context.servers.assign_servers(draft, nodes, residual)
        return self.apply_embedding(draft, embedding, decision)

    def is_feasible(self, draft: Slice, options: PlanOptions, residual: Residual | None = None) -> bool:
        """Return whether `draft` has a candidate. The policy is not asked to choose, and nothing changes."""
        context = self._context
        residual = residual or context.calendar.get_residual(draft, context.wall_time, options.what_if)
        if self._check_hosts(draft, residual, options):
            return False
        demand, residual = self.build_demand(draft, residual, options)
        if (
            not draft.request.via
            and context.engine.build_offer(residual, demand, context.now, dry_run=True).candidate_count
        ):
            return True
        return needs_constrained_search(draft.request) and find_chain_embedding(residual, demand) is not None

    def fits_embedding(self, slice_: Slice, residual: Residual) -> bool:
        """Return whether `slice_` fits its own embedding, beside the forecast of statistical slices."""
        if self._uses_forecast(slice_):
            return self._overbooking.fits_forecast(slice_, residual)
        return not residual.find_shortfall(slice_.compute_resources())

    def find_backup(self, slice_: Slice, what_if: WhatIf) -> Plan | None:
        """Protect the route that a chain is on."""
        if slice_.placement is None or slice_.request.via:
            return None
        context = self._context
        options = PlanOptions(what_if=what_if, avoid_links=slice_.get_excluded_links(context.wall_time))
        demand, residual = self.build_demand(
            slice_, context.calendar.get_residual(slice_, context.wall_time, what_if), options
        )
        placement = context.engine.add_backup(residual, demand, slice_.placement)
        plan = placement and self.apply_embedding(slice_, placement.to_embedding(slice_.spec))
        return plan if plan and not residual.find_shortfall(plan.resources) else None

    def apply_embedding(self, draft: Slice, embedding: Embedding, decision: Decision | None = None) -> Plan:
        """Return the plan of an active or scheduled version of `draft` on `embedding`, with no allocation yet."""
        context, request, placement = self._context, draft.spec.request, decision.placement if decision else None
        links = placement.route_links if placement else embedding.primary_links
        slice_ = draft.replace(
            embedding=embedding,
            placement=placement,
            rtt_ms=round(compute_rtt_ms(context.ledger.topology, links), 6) if request.is_chain else None,
            allocation=None,
            state="scheduled" if request.start_at and is_future(draft, context.wall_time) else "active",
            reason=None,
        )
        if request.protected and slice_.lacks_backup:
            slice_ = slice_.replace(reason="it has no backup route at present")
        return Plan(slice_, slice_.compute_resources(), decision)

    def build_demand(self, draft: Slice, residual: Residual, options: PlanOptions) -> tuple[Demand, Residual]:
        """Return what a search needs: the demand, and `residual` without what `draft` may not use."""
        context, spec, nodes = self._context, draft.spec, get_endpoint_nodes(draft)
        request, avoid_links, switch_topology = spec.request, options.avoid_links, context.snapshot.switch_topology
        if request.protected and options.omit_backup:
            request = request.model_copy(update={"protected": False})
        elif request.protected:
            avoid_links |= switch_topology.links_without_failover
        if switch_topology.unmatched_switches and not options.is_admitted:
            avoid_links |= _list_unmatched_links(switch_topology)
        if context.restrictions.applies_to(draft):
            exclusion = self.get_exclusion(draft, options)
            avoid_links |= exclusion.list_all_links(residual.topology)
            residual = _exclude_nodes(residual, exclusion.nodes)
        if request.is_chain:
            end_nodes = None
            if spec.function_names and context.function_nodes is not None:
                residual = _exclude_nodes(residual, residual.topology.node_index.keys() - context.function_nodes)
            if request.destination is None and (context.is_live or context.servers.servers):
                end_nodes = context.servers.get_server_nodes(draft, DESTINATION, residual)
            source, destination = nodes.get(SOURCE), nodes.get(DESTINATION)
            demand = Demand(request, source, destination, end_nodes, avoid_links, options.is_admitted, None, spec)
        else:
            allowed_nodes = self._build_node_masks(draft, residual, options.pins) or None
            demand = Demand(request, None, None, None, avoid_links, options.is_admitted, nodes, spec, allowed_nodes)
        may_use_forecast = (self._overbooking.slices or request.availability < 1) and not options.ignores_forecast
        if may_use_forecast and self._uses_forecast(draft):
            return self._overbooking.apply_forecast(draft, demand, residual)
        return demand, residual

    def get_exclusion(self, draft: Slice, options: PlanOptions) -> Exclusion:
        restrictions = self._context.restrictions
        if options.ignores_drains:
            return restrictions.get_requested_exclusion(draft, options.what_if)
        # An admitted slice cannot leave its endpoints' nodes, so their drain must not keep it from other moves.
        exempt_nodes = (*get_endpoint_nodes(draft).values(), *(draft.request.via or ())) if options.is_admitted else ()
        return restrictions.get_exclusion(draft, exempt_nodes, options.what_if)

    def _uses_forecast(self, slice_: Slice) -> bool:
        """No forecast reaches a booking's window, so a booking reserves its full rate until it starts."""
        is_relevant = bool(self._overbooking.slices) or slice_.request.availability < 1
        return is_relevant and not is_future(slice_, self._context.wall_time)

    def _decide(self, residual: Residual, demand: Demand, options: PlanOptions) -> Decision:
        """The engine decides what it can express. It searches a chain at the higher of its two rates."""
        engine, now, request = self._context.engine, self._context.now, demand.request
        pins, previous, keeps_routes = options.pins, options.previous, options.keeps_routes
        if not request.is_chain:
            return self._decide_graph(residual, demand, options)
        if request.via or pins:
            embedding = find_chain_embedding(residual, demand, pins, previous, keeps_routes)
            return self._build_decision(residual, demand, embedding)
        decision = engine.decide(residual, demand, now, dry_run=options.dry_run)
        if decision.embedding or decision.declined or not request.reverse_bandwidth_mbps:
            return decision
        return self._build_decision(residual, demand, find_chain_embedding(residual, demand, pins, previous))

    def _decide_graph(self, residual: Residual, demand: Demand, options: PlanOptions) -> Decision:
        spec, previous, node_index = demand.spec, options.previous, residual.topology.node_index

        def route_links(node_mapping: dict[str, str]) -> Decision | None:
            if previous is None or spec.is_multipoint or not all(node in node_index for node in node_mapping.values()):
                return None
            embedding = route_virtual_links(residual, demand, node_mapping, previous, options.keeps_routes)
            return embedding and self._build_decision(residual, demand, embedding)

        is_pinned = previous is not None and len(options.pins) == len(spec.functions)
        if is_pinned and (decision := route_links({**options.pins, **demand.endpoint_nodes})):
            return decision
        decision = self._context.engine.decide(residual, demand, self._context.now, dry_run=options.dry_run)
        if previous and decision.embedding and options.keeps_routes and not is_pinned:
            return route_links(decision.embedding.node_mapping) or decision
        return decision

    def _build_decision(self, residual: Residual, demand: Demand, embedding: Embedding | None) -> Decision:
        now, spec = self._context.now, demand.spec
        if embedding is None:
            return Decision(None, None, False, None, None, now, None, [], is_external=True)
        solutions = Embeddings.from_embeddings(_CONSTRAINED_KIND, [embedding])
        candidates = AttachedCandidates(residual.topology, spec, solutions, 0)
        solution = build_solution(residual.topology, spec, solutions, 0)
        return Decision(*solution, False, None, None, now, _CONSTRAINED_KIND, candidates, is_external=True)

    def _build_node_masks(
        self, draft: Slice, residual: Residual, pins: Mapping[str, str]
    ) -> dict[str, NDArray[np.bool_]]:
        context, topology = self._context, residual.topology
        server_ids = list_server_ids(draft) if context.is_live or context.servers.servers else ()
        masks = {node_id: context.servers.get_server_nodes(draft, node_id, residual) for node_id in server_ids}
        if draft.spec.function_names and context.function_nodes is not None:
            can_run = np.array([node in context.function_nodes for node in topology.node_ids], np.bool_)
            masks |= dict.fromkeys(draft.spec.function_names, can_run)
        for node_id, node in pins.items():
            masks[node_id] = masks.get(node_id, True) & (np.arange(len(topology.node_ids)) == topology.node_index[node])
        return masks

    def _check_hosts(self, draft: Slice, residual: Residual, options: PlanOptions) -> Rejection | None:
        """Check the switches and the links of the hosts that the request names."""
        switch_topology = self._context.snapshot.switch_topology
        for host in () if options.is_admitted else draft.hosts.values():
            if host.node in switch_topology.unmatched_switches:
                return Rejection(reason=describe_unmatched(switch_topology), constraint="route", nodes=[host.node])
        return find_host_link_shortfall(draft, residual)


def needs_constrained_search(request: SliceRequest) -> bool:
    return bool(request.via or request.reverse_bandwidth_mbps)


def describe_unmatched(switch_topology: SwitchTopology) -> str:
    switches, nodes = (
        ", ".join(names[:5]) for names in (switch_topology.unmatched_switches, switch_topology.unmatched_nodes)
    )
    return (
        f"switch {switches} matches no node of the network file, "
        f"and takes no new slice while node {nodes} matches no switch"
    )


def _list_unmatched_links(switch_topology: SwitchTopology) -> set[str]:
    return Exclusion(set(switch_topology.unmatched_switches), set()).list_all_links(switch_topology.topology)


def _exclude_nodes(residual: Residual, nodes: set[str]) -> Residual:
    """Return the snapshot in which `nodes` can host no function, not even one of no cores."""
    node_index = residual.topology.node_index
    cpu = {node: residual.free_cpu.item(node_index[node]) + _CPU_DEFICIT for node in nodes if node in node_index}
    return residual.add_resources(ResourceVector(cpu), -1) if cpu else residual
