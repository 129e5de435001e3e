"""A tenant: its credential, its quota and its permissions."""

import hashlib
from collections.abc import Iterable
from functools import cached_property
from ipaddress import IPv4Network, ip_address, ip_network
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from ryu_dcbns.model.connection import Endpoint
from ryu_dcbns.model.errors import DcbnsError
from ryu_dcbns.model.request import Priority
from ryu_dcbns.model.schema import NOT_BOOLEAN, Amount, FieldError, Name, Schema

MAX_TENANTS, MAX_ENDPOINTS = 10_000, 10_000
# The actors of events that no tenant caused.
OPERATOR, CONTROLLER = "operator", "controller"
# What a tenant reads in place of the id of a slice that it does not own.
HIDDEN_SLICE = "another tenant's slice"


class ForbiddenError(DcbnsError):
    """The caller's token does not permit the request. Nothing was changed."""


def hash_token(token: str) -> str:
    """Tokens are 256 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()


def _check_tenant_name(name: str) -> str:
    if not all(char.isalnum() or char in "-_." for char in name):
        raise ValueError("may contain only letters, digits, '-', '_' and '.'")
    if name in (OPERATOR, CONTROLLER):
        raise ValueError("is reserved")
    return name


class Quota(Schema):
    """Limits on the sum over a tenant's slices at any instant. `None` is unlimited."""

    bandwidth_mbps: Amount | None = None
    cpu: Amount | None = None
    slices: Annotated[int, Field(ge=0), NOT_BOOLEAN] | None = None


class Tenant(Schema):
    name: Annotated[Name, Field(max_length=64), AfterValidator(_check_tenant_name)]
    token_sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)]
    quota: Quota = Quota()
    max_priority: Priority = 0
    may_preempt: bool = False
    # Host names, IP and MAC addresses, IPv4 prefixes, node ids, and `NODE:PORT` or `NODE:PORT.VLAN`. `None` allows all.
    endpoints: Annotated[list[Name], Field(max_length=MAX_ENDPOINTS)] | None = None
    # With `endpoints`: whether a slice may end at a server that the agent selects.
    any_server: bool = False

    def allows_name(self, name: str) -> bool:
        """Return whether `endpoints` lists `name`, or a prefix that contains it."""
        if self.endpoints is None or name in self._endpoint_names:
            return True
        try:
            address = ip_address(name)
        except ValueError:
            return False
        return any(address in prefix for prefix in self._endpoint_prefixes)

    def allows_host(self, host: Endpoint) -> bool:
        names = (host.name, host.ip, host.mac, host.mac.upper(), host.node, f"{host.node}:{host.switch_port.port}")
        return any(map(self.allows_name, names))

    @cached_property
    def _endpoint_names(self) -> frozenset[str]:
        return frozenset(self.endpoints or ())

    @cached_property
    def _endpoint_prefixes(self) -> list[IPv4Network]:
        return list(_parse_prefixes(self.endpoints or ()))


def _parse_prefixes(names: Iterable[str]) -> Iterable[IPv4Network]:
    for name in names:
        try:
            if "/" in name and isinstance(prefix := ip_network(name, strict=False), IPv4Network):
                yield prefix
        except ValueError:
            continue


class TenantsFile(Schema):
    tenants: list[Tenant] = Field(max_length=MAX_TENANTS)

    @model_validator(mode="after")
    def _check_uniqueness(self) -> Self:
        for field in ("name", "token_sha256"):
            values = set()
            for index, tenant in enumerate(self.tenants):
                if (value := getattr(tenant, field)) in values:
                    raise FieldError(f"tenant {tenant.name} has the {field} of an earlier one", "tenants", index, field)
                values.add(value)
        return self
