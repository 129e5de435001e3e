"""The controller's client for one function daemon."""

import contextlib
import http.client
import json
from collections.abc import Iterable
from urllib.parse import urlsplit

from ryu_dcbns.functions.protocol import COMMAND_TIMEOUT_S, POLL_TIMEOUT_S, InstanceList, InstanceSpec, StartRequest
from ryu_dcbns.model.errors import InvalidInputError, UnavailableError
from ryu_dcbns.model.function import FunctionInstance

_REQUEST_TIMEOUT_S = 3 * COMMAND_TIMEOUT_S


class DaemonClient:
    """Each call opens its own connection, so tasks may share a client. Every failure is an `UnavailableError`."""

    def __init__(self, url: str, token: str) -> None:
        self.url, self._headers = url, {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def start_instances(self, instances: Iterable[FunctionInstance]) -> None:
        specs = [InstanceSpec.model_validate(instance, from_attributes=True) for instance in instances]
        self._send_request("POST", "", StartRequest(instances=specs).model_dump_json().encode())

    def stop_instance(self, instance_id: str) -> None:
        self._send_request("DELETE", f"/{instance_id}")

    def list_instances(self, known_version: str = "") -> InstanceList:
        """Wait up to `POLL_TIMEOUT_S` for a list whose version is not `known_version`."""
        body, _ = self._send_request("GET", f"?version={known_version}", timeout_s=2 * POLL_TIMEOUT_S)
        try:
            return InstanceList.parse(json.loads(body))
        except (ValueError, InvalidInputError) as error:
            raise UnavailableError(f"{self.url} is not a function daemon: {error}") from None

    def read_output(self, instance_id: str) -> tuple[bytes, str]:
        """Return the output and its media type."""
        return self._send_request("GET", f"/{instance_id}/output")

    def _send_request(
        self, method: str, path: str, body: bytes | None = None, timeout_s: float = _REQUEST_TIMEOUT_S
    ) -> tuple[bytes, str]:
        url = urlsplit(self.url)
        connection_class = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        try:
            with contextlib.closing(connection_class(url.netloc, timeout=timeout_s)) as connection:
                connection.request(method, f"{url.path.rstrip('/')}/v1/instances{path}", body, self._headers)
                response = connection.getresponse()
                content = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise UnavailableError(f"the function daemon at {self.url} does not answer ({error})") from None
        if response.status != http.HTTPStatus.OK:
            message = content[:2000].decode(errors="replace")
            raise UnavailableError(f"the function daemon at {self.url} reports: {message}")
        return content, response.headers.get_content_type()
