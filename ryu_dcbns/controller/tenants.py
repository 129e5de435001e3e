"""Who a token belongs to, and what that tenant may name and request. Admission control enforces the quotas.

A caller is a `Tenant`, or `None` for the operator. A tenant's own ids get the prefix `NAME:`, so that the ids of two
tenants never collide, and no answer shows whether another tenant uses one.
"""

from collections.abc import Iterable

from ryu_dcbns.formats.tenants import load_tenants
from ryu_dcbns.model.classifier import RequestEndpoint
from ryu_dcbns.model.errors import InvalidInputError, NotFoundError
from ryu_dcbns.model.request import SliceChange, SliceRequest
from ryu_dcbns.model.tenant import ForbiddenError, Tenant, hash_token
from ryu_dcbns.model.view import NetworkSnapshot
from ryu_dcbns.slicing.endpoints import normalize_host_name
from ryu_dcbns.slicing.table import SliceTable

MAX_ID_LENGTH = 200


class TenantDirectory:
    def __init__(self, path: str | None, table: SliceTable) -> None:
        self.path, self._table = path, table
        self.by_name: dict[str, Tenant] = {}
        self._by_token_hash: dict[str, Tenant] = {}
        self.load_file()

    def load_file(self) -> None:
        """If the file is invalid, raise `InvalidInputError` and keep the tenants."""
        tenants = load_tenants(self.path) if self.path else []
        self.by_name = {tenant.name: tenant for tenant in tenants}
        self._by_token_hash = {tenant.token_sha256: tenant for tenant in tenants}

    def find_by_token(self, token: str) -> Tenant | None:
        return self._by_token_hash.get(hash_token(token))

    def has_valid_token(self, tenant: Tenant) -> bool:
        """Return whether the token with which `tenant` authenticated is still its own."""
        current = self._by_token_hash.get(tenant.token_sha256)
        return current is not None and current.name == tenant.name

    def is_owner(self, tenant_name: str, slice_id: str) -> bool:
        entry = self._table.entries.get(slice_id)
        return entry is not None and entry.slice.request.tenant == tenant_name

    def qualify_id(self, tenant_name: str, name: str) -> str:
        """Return the id that `name` means for a tenant."""
        prefix = f"{tenant_name}:"
        return name if name.startswith(prefix) or self.is_owner(tenant_name, name) else prefix + name

    def find_own_id(self, tenant: Tenant, name: str) -> str:
        slice_id = self.qualify_id(tenant.name, name)
        if not self.is_owner(tenant.name, slice_id):
            raise NotFoundError(f"there is no slice {name!r:.210}")
        return slice_id

    def assign_owner(self, request: SliceRequest, caller: Tenant | None) -> SliceRequest:
        """Return `request` with its `tenant` and qualified ids. The operator may request a slice for any tenant."""
        if caller and request.tenant not in (None, caller.name):
            raise ForbiddenError(f"tenant: this token belongs to {caller.name}")
        owner = caller.name if caller else request.tenant
        if owner is None:
            if request.id and ":" in request.id and (name := request.id.partition(":")[0]) in self.by_name:
                raise InvalidInputError(f"id: the prefix '{name}:' is reserved for the slices of tenant {name}")
            return request
        if owner not in self.by_name:
            raise InvalidInputError(f"tenant: {owner!r} is not in the tenants file")
        fields = {"tenant": owner}
        if request.id:
            fields["id"] = self._qualify_field(owner, "id", request.id)
        if request.disjoint_from and (caller or request.disjoint_from not in self._table.entries):
            fields["disjoint_from"] = self._qualify_field(owner, "disjoint_from", request.disjoint_from)
        return request.model_copy(update=fields)

    def authorize_change(self, tenant: Tenant, slice_id: str, change: SliceChange) -> SliceChange:
        """Check the fields that `change` sets, and return it with its ids qualified."""
        _check_precedence(tenant, change)
        if change.nodes and not _selects_server(request := self._table.get_entry(slice_id).slice.request):
            _check_server(tenant, change.apply_to(request))
        if change.disjoint_from:
            qualified_id = self._qualify_field(tenant.name, "disjoint_from", change.disjoint_from)
            return change.model_copy(update={"disjoint_from": qualified_id})
        return change

    def _qualify_field(self, tenant_name: str, field: str, name: str) -> str:
        if len(slice_id := self.qualify_id(tenant_name, name)) > MAX_ID_LENGTH:
            raise InvalidInputError(f"{field}: with the prefix '{tenant_name}:' it exceeds {MAX_ID_LENGTH} characters")
        return slice_id


def authorize_request(tenant: Tenant, request: SliceRequest, snapshot: NetworkSnapshot) -> None:
    """Raise `ForbiddenError` unless `tenant` may request this. The error does not show whether an endpoint exists."""
    _check_precedence(tenant, request)
    _check_server(tenant, request)
    for endpoint in _list_endpoints(request):
        if isinstance(endpoint, str):
            host = snapshot.hosts.get(normalize_host_name(endpoint))
            is_allowed = tenant.allows_host(host) if host else tenant.allows_name(endpoint)
        else:
            is_allowed = any(
                map(tenant.allows_name, (endpoint.node, f"{endpoint.node}:{endpoint.port}", str(endpoint)))
            )
        if not is_allowed:
            raise ForbiddenError(f"tenant {tenant.name} may not use endpoint {endpoint}")


def _check_precedence(tenant: Tenant, fields: SliceRequest | SliceChange) -> None:
    if fields.priority is not None and fields.priority > tenant.max_priority:
        raise ForbiddenError(f"priority: tenant {tenant.name} may use at most {tenant.max_priority}")
    if fields.preempt and not tenant.may_preempt:
        raise ForbiddenError(f"preempt: tenant {tenant.name} may not preempt")


def _check_server(tenant: Tenant, request: SliceRequest) -> None:
    if tenant.endpoints is not None and not tenant.any_server and _selects_server(request):
        raise ForbiddenError(
            f"tenant {tenant.name} may not use a server that the agent selects; name each end among its endpoints"
        )


def _selects_server(request: SliceRequest) -> bool:
    if request.nodes:
        return any(node.endpoint is None and node.function is None for node in request.nodes)
    return request.is_chain and request.destination is None


def _list_endpoints(request: SliceRequest) -> Iterable[RequestEndpoint]:
    ends = [node.endpoint for node in request.nodes or ()]
    return filter(None, (*ends, *(request.endpoints or ()), request.source, request.destination))
