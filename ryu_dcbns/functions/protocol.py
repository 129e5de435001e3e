"""The documents that a controller and a function daemon exchange over HTTP. None of them holds a command.

| Request | Does |
|---|---|
| `POST /v1/instances` | Starts all of a `StartRequest`'s instances or none, and sets the quota of those that exist |
| `GET /v1/instances?version=V` | Returns an `InstanceList` once its version differs from V, or after `POLL_TIMEOUT_S` |
| `DELETE /v1/instances/ID` | Stops an instance, if it exists |
| `GET /v1/instances/ID/output` | Returns what the definition's `output` command prints |
"""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field

from ryu_dcbns.model.function import PORT_NUMBERS
from ryu_dcbns.model.schema import Name, Schema

DEFAULT_PORT = 8179
POLL_TIMEOUT_S = 2.0
# For each of an instance's `setup`, `ready_text` and `output`, and for Open vSwitch.
COMMAND_TIMEOUT_S = 10.0
MAX_INSTANCES_PER_REQUEST = 1024
# With the prefix and the index of a port, an id fills the 15 characters of a device name.
INSTANCE_ID_DIGITS = 8

PortNumber = Annotated[int, Field(ge=PORT_NUMBERS.start, lt=PORT_NUMBERS.stop)]


def check_daemon_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in url:
        raise ValueError(f"should be a URL such as http://127.0.0.1:{DEFAULT_PORT}")
    return url.rstrip("/")


class InstanceSpec(Schema):
    id: Annotated[str, Field(pattern=f"^[0-9a-f]{{{INSTANCE_ID_DIGITS}}}$")]
    name: Name
    cpu: Annotated[float, Field(ge=0.001, le=1e9)]
    dpid: Annotated[int, Field(ge=0, lt=2**64)]
    ports: tuple[PortNumber, PortNumber]


class StartRequest(Schema):
    instances: Annotated[list[InstanceSpec], Field(min_length=1, max_length=MAX_INSTANCES_PER_REQUEST)]


class InstanceStatus(Schema):
    id: str
    cpu: float
    pid: int | None
    restarts: int
    # Why it passes no traffic now.
    fault: str | None


class InstanceList(Schema):
    version: str
    instances: list[InstanceStatus]
