"""The API's operations. Each is declared once, for the server and for the OpenAPI document."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import eventlet
from pydantic import Field, StrictBool

from ryu_dcbns.api import schemas
from ryu_dcbns.api.functions import FunctionList
from ryu_dcbns.api.operations_schemas import DrainDocument, EventList, RoleDocument, TenantList
from ryu_dcbns.api.schemas import AnySliceDocument, SliceList
from ryu_dcbns.controller.event_log import EventQuery
from ryu_dcbns.controller.service import Controller
from ryu_dcbns.formats.ietf import is_ietf, parse_ietf_requests
from ryu_dcbns.formats.profiles import PROFILES, apply_profile
from ryu_dcbns.model.errors import DcbnsError, UnavailableError
from ryu_dcbns.model.request import SliceChange, SliceRequest
from ryu_dcbns.model.schema import Schema
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.tenant import HIDDEN_SLICE, ForbiddenError, Tenant
from ryu_dcbns.settings import Settings
from ryu_dcbns.slicing.effects import Plan
from ryu_dcbns.slicing.table import SliceEntry

MAX_BATCH_SIZE = 1000
YIELD_INTERVAL = 500


class NoOptions(Schema):
    pass


class CreateOptions(Schema):
    dry_run: bool = Field(False, description="Return the route or embedding that would be chosen, and change nothing")


class DrainOptions(Schema):
    dry_run: bool = Field(False, description="List the slices that would move or be stranded, and change nothing")


class DrainChange(Schema):
    drained: StrictBool


class Batch(Schema):
    requests: list[SliceRequest] = Field(max_length=MAX_BATCH_SIZE)


class RequestContext(NamedTuple):
    controller: Controller
    settings: Settings
    options: Any
    body: Any
    # The id in the path. For a tenant, a slice's id is one of its own.
    path_id: str
    # `None` is the operator.
    caller: Tenant | None

    def get_entry(self) -> SliceEntry:
        return self.controller.manager.table.get_entry(self.path_id)

    def build_document(self, slice_: Slice) -> AnySliceDocument:
        return schemas.build_live_document(self.controller, slice_)

    def build_plan_document(self, plan: Plan) -> object:
        if caller := self.caller:
            is_owner = self.controller.tenants.is_owner
            victim_ids = tuple(each if is_owner(caller.name, each) else HIDDEN_SLICE for each in plan.victim_ids)
            plan = plan._replace(victim_ids=victim_ids)
        return schemas.build_plan_document(plan)


Response = tuple[int, object]


@dataclass(frozen=True)
class Operation:
    """The handler's name is the OpenAPI `operationId`, and its docstring is the summary and description."""

    method: str
    path: str
    handler: Callable[[RequestContext], Response]
    responses: dict[int, Any]
    body: type[Schema] | None = None
    options: type[Schema] = NoOptions
    errors: tuple[int, ...] = ()
    is_operator_only: bool = False

    @property
    def route(self) -> str:
        """The id of a link or node may contain a slash."""
        return self.path if self.path.startswith(_SLICE_PATH) else self.path.replace("{id}", "{id:path}")

    def authorize_tenant(self, controller: Controller, tenant: Tenant, path_id: str) -> str:
        """Return the id that `path_id` means for `tenant`. Another tenant's slice is not found."""
        if self.is_operator_only:
            raise ForbiddenError(f"{self.method} {self.path} needs the operator's token")
        return controller.tenants.find_own_id(tenant, path_id) if self.path.startswith(_SLICE_PATH) else path_id

    @cached_property
    def default_options(self) -> Schema:
        return self.options()


def create_slice(context: RequestContext) -> Response:
    """Create a slice. The response is sent once every switch has confirmed the rules and the slice is stored.

    A repeated request with the same `id` returns 200 with the existing slice. The body may also be an IETF network
    slice service document; its connections are created atomically, and several are returned as a list.
    """
    controller = context.controller
    requests = (
        parse_ietf_requests(context.body, controller.dataplane.get_snapshot())
        if is_ietf(context.body)
        else [SliceRequest.parse(context.body)]
    )
    if context.options.dry_run:
        plans = controller.create_slices(requests, context.caller, dry_run=True)
        status, slices = 200, list(map(context.build_plan_document, plans))
    else:
        controller.dataplane.send_wakeup_barrier()
        # Sends that barrier, and lets concurrent requests take each step together, which suits the CPU's caches.
        eventlet.sleep(0)
        plans = controller.create_slices(requests, context.caller)
        status = 201 if any(plan.decision for plan in plans) else 200
        slices = [context.build_document(plan.slice) for plan in plans]
    return status, slices[0] if len(slices) == 1 else {"slices": slices}


def create_batch(context: RequestContext) -> Response:
    """Create several slices independently. Each result has the status and body of a single request."""
    results: list[schemas.BatchResult] = []
    for result in context.controller.create_batch(Batch.parse(context.body).requests, context.caller):
        if isinstance(result, DcbnsError):
            status, error = schemas.build_error_document(result)
            results.append({"status": status, "body": error})
        else:
            results.append({"status": 201 if result.decision else 200, "body": context.build_document(result.slice)})
    return 200, {"results": results}


def list_slices(context: RequestContext) -> Response:
    """List the slices, oldest first."""
    slices = []
    for count, slice_ in enumerate(context.controller.list_slices(context.caller), 1):
        slices.append(context.build_document(slice_))
        if count % YIELD_INTERVAL == 0:
            eventlet.sleep(0)
    return 200, {"slices": slices}


def show_slice(context: RequestContext) -> Response:
    """Get a slice and its latest SLA measurements."""
    return 200, context.build_document(context.get_entry().slice)


def change_slice(context: RequestContext) -> Response:
    """Resize or extend a slice, rerouting it make-before-break if necessary. A rejection leaves it unchanged."""
    return 200, context.build_document(
        context.controller.update_slice(context.path_id, SliceChange.parse(context.body), context.caller)
    )


def delete_slice(context: RequestContext) -> Response:
    """Delete a slice and release its resources."""
    context.controller.delete_slice(context.path_id, context.caller)
    return 204, None


def explain_slice(context: RequestContext) -> Response:
    """Get the candidates that the agent scored when it last placed the slice."""
    decision = context.get_entry().decision
    return 200, {"candidates": decision.explain() if decision else []}


def slice_history(context: RequestContext) -> Response:
    """Get the slice's recent measurements, which are taken while it carries traffic."""
    history = context.controller.manager.sla.get_history(context.get_entry().slice.id)
    return 200, {"samples": history}


def show_network(context: RequestContext) -> Response:
    """Get the nodes, links and hosts that are up, with their residual capacity and measurements."""
    document = schemas.build_network_document(context.controller)
    if caller := context.caller:
        hosts = context.controller.manager.snapshot.hosts
        document["hosts"] = [host for host in document["hosts"] if caller.allows_host(hosts[host["ip"]])]
    return 200, document


def drain_link(context: RequestContext) -> Response:
    """Drain or undrain a link. The response is sent once its slices have moved."""
    return _set_drained(context, "link")


def drain_node(context: RequestContext) -> Response:
    """Drain or undrain a switch. The response is sent once its slices have moved."""
    return _set_drained(context, "node")


def _set_drained(context: RequestContext, kind: Literal["link", "node"]) -> Response:
    is_drained, dry_run = DrainChange.parse(context.body).drained, context.options.dry_run
    result = context.controller.set_drained(kind, context.path_id, is_drained=is_drained, dry_run=dry_run)
    stranded = [{"id": slice_id, "reason": reason} for slice_id, reason in result.stranded.items()]
    return 200, {"id": result.id, "drained": result.is_drained, "moved": result.moved_ids, "stranded": stranded}


def list_switches(context: RequestContext) -> Response:
    """List the switches that have connected, with their capabilities and the reason for any exclusion."""
    context.controller.dataplane.get_snapshot()
    return 200, {"switches": context.controller.dataplane.list_switches()}


def show_agent(context: RequestContext) -> Response:
    """Get the active policy and its learning curve."""
    curve = context.controller.engine.get_learning_curve()
    return 200, {"policy": context.settings.policy, "learning": context.settings.learning, "curve": curve}


def list_profiles(context: RequestContext) -> Response:
    """Get the default request of each slice type."""
    return 200, {name: apply_profile({"type": name}) for name in PROFILES}


def list_functions(context: RequestContext) -> Response:
    """List the names that a request's `functions` may hold."""
    return 200, {"functions": context.controller.functions.describe_catalog()}


def list_events(context: RequestContext) -> Response:
    """List stored events: what changed, why, and who asked for it."""
    controller, caller, query = context.controller, context.caller, context.options
    if caller and query.subject and not controller.event_log.find_events(query, caller.name):
        query = query.model_copy(update={"subject": controller.tenants.qualify_id(caller.name, query.subject)})
    events = controller.event_log.find_events(query, caller.name if caller else None)
    return 200, {"events": events, "retention_days": controller.event_log.retention_days}


def list_tenants(context: RequestContext) -> Response:
    """List the tenants with their quotas, usage and permissions. A tenant sees only itself."""
    controller, caller = context.controller, context.caller
    tenants = [
        {**tenant.model_dump(exclude={"token_sha256"}), "usage": controller.manager.get_tenant_usage(tenant.name)}
        for tenant in ([caller] if caller else controller.tenants.by_name.values())
    ]
    return 200, {"caller": caller.name if caller else None, "tenants": tenants}


def check_health(context: RequestContext) -> Response:
    """Check that the process serves requests, and get its role. It needs no token."""
    election, switch_count = context.controller.election, len(context.controller.dataplane.list_switches())
    is_following = election is not None and election.is_following
    return 200, {
        "role": election.role if election else "leader",
        "switches": switch_count,
        "is_following": is_following,
    }


def check_readiness(context: RequestContext) -> Response:
    """Check that this controller leads and can write its store. It needs no token."""
    if context.controller.find_problem():
        election = context.controller.election
        # The details name files and hosts, so they are only logged.
        is_leader = election is None or election.role == "leader"
        raise UnavailableError("the store cannot be written" if is_leader else "this controller is not the leader")
    return check_health(context)


_SLICE_OR_LIST = AnySliceDocument | SliceList
_SLICE_PATH = "/v1/slices/{id}"
OPERATIONS = [
    Operation(
        "POST",
        "/v1/slices",
        create_slice,
        {201: _SLICE_OR_LIST, 200: _SLICE_OR_LIST | schemas.GraphPlanDocument},
        SliceRequest,
        CreateOptions,
        (409, 503),
    ),
    Operation("GET", "/v1/slices", list_slices, {200: SliceList}),
    Operation("POST", "/v1/batches", create_batch, {200: schemas.BatchResults}, Batch),
    Operation("GET", _SLICE_PATH, show_slice, {200: AnySliceDocument}, errors=(404,)),
    Operation("PATCH", _SLICE_PATH, change_slice, {200: AnySliceDocument}, SliceChange, errors=(404, 409, 503)),
    Operation("DELETE", _SLICE_PATH, delete_slice, {204: None}, errors=(404, 503)),
    Operation("GET", f"{_SLICE_PATH}/decision", explain_slice, {200: schemas.Explanation}, errors=(404,)),
    Operation("GET", f"{_SLICE_PATH}/history", slice_history, {200: schemas.History}, errors=(404,)),
    Operation("GET", "/v1/network", show_network, {200: schemas.NetworkDocument}),
    *(
        Operation(
            "PATCH", path, handler, {200: DrainDocument}, DrainChange, DrainOptions, (404, 503), is_operator_only=True
        )
        for path, handler in (("/v1/links/{id}", drain_link), ("/v1/nodes/{id}", drain_node))
    ),
    Operation("GET", "/v1/switches", list_switches, {200: schemas.SwitchList}, is_operator_only=True),
    Operation("GET", "/v1/profiles", list_profiles, {200: dict[str, dict[str, str | float]]}),
    Operation("GET", "/v1/functions", list_functions, {200: FunctionList}),
    Operation("GET", "/v1/agent", show_agent, {200: schemas.AgentDocument}),
    Operation("GET", "/v1/history", list_events, {200: EventList}, options=EventQuery, errors=(503,)),
    Operation("GET", "/v1/tenants", list_tenants, {200: TenantList}),
    Operation("GET", "/healthz", check_health, {200: RoleDocument}),
    Operation("GET", "/readyz", check_readiness, {200: RoleDocument}, errors=(503,)),
]
