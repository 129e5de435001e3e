"""The controller's settings: `DCBNS_*` variables override a config file's `[dcbns]` section and the defaults."""

import os
import socket
from collections.abc import Mapping
from ipaddress import IPv4Network, ip_address
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from ryu_dcbns.model.schema import Schema

MIN_TOKEN_LENGTH = 8


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _normalize_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not url.isascii():
        raise ValueError("should be a URL such as http://192.0.2.1:8180")
    return url.rstrip("/")


HttpUrl = Annotated[str, AfterValidator(_normalize_url)]


class Settings(Schema):
    network: str | None = None
    state_dir: Path | None = None
    api_host: str = "127.0.0.1"
    api_port: Annotated[int, Field(ge=1, le=65535)] = 8180
    api_fd: int | None = None
    api_token: str | None = None
    tenants: str | None = None
    functions: str | None = None
    function_daemon_url: HttpUrl = "http://127.0.0.1:8179"
    function_token: str | None = None
    store_url: str | None = None
    advertise_url: HttpUrl | None = None
    lease_s: Annotated[float, Field(ge=0.5, le=600)] = 5.0
    history_days: Annotated[float, Field(gt=0, le=36_500)] = 30.0
    policy: str = "dcb"
    seed: Annotated[int, Field(ge=0)] = 0
    learning: bool = True
    address_pool: IPv4Network = IPv4Network("10.200.0.0/16")
    host_subnet: IPv4Network = IPv4Network("10.0.0.0/22")

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.api_token is None and self.tenants is None and not is_loopback(self.api_host):
            raise ValueError(f"listening on {self.api_host} needs a token: set DCBNS_API_TOKEN")
        if self.store_url and not self.store_url.startswith(("postgresql://", "postgres://")):
            raise ValueError("store_url must start with postgresql://")
        for name, token in (("api_token", self.api_token), ("function_token", self.function_token)):
            if token is not None and not (len(token) >= MIN_TOKEN_LENGTH and token.isascii()):
                raise ValueError(f"{name} must be at least {MIN_TOKEN_LENGTH} ASCII characters")
        if self.address_pool.num_addresses < 4:
            raise ValueError("address_pool must be a /30 or larger")
        return self

    @classmethod
    def from_sources(cls, section: Mapping[str, str], environment: Mapping[str, str]) -> Self:
        """Merge `section` and `environment`, which takes precedence. An empty value counts as unset."""
        variables = {name: environment.get(f"DCBNS_{name.upper()}", "") for name in cls.model_fields}
        values = {name: value for source in (section, variables) for name, value in source.items() if value}
        return cls.parse(values, "settings")

    def get_advertised_url(self) -> str:
        """Return the URL to which a standby redirects clients while this controller leads."""
        host = socket.gethostname() if self.api_host in ("0.0.0.0", "::") else self.api_host
        return self.advertise_url or f"http://{f'[{host}]' if ':' in host else host}:{self.api_port}"

    def get_state_directory(self, openflow_port: int) -> Path:
        """Return `state_dir`, or else a directory for `openflow_port`, so that two controllers never share a store."""
        if self.state_dir:
            return self.state_dir.expanduser()
        return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "ryu_dcbns" / str(openflow_port)
