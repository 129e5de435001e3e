"""An HTTP API client. It uses only the standard library, which keeps the CLI's start-up time low."""

import http.client
import json
import os
import re
import select
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from ryu_dcbns.model.errors import DcbnsError, InvalidInputError, UnavailableError

CONNECT_TIMEOUT_S, TIMEOUT_S = 5, 120
FAILOVER_TIMEOUT_S, REDIRECT_RETRY_DELAY_S = 15, 0.01


class ApiError(DcbnsError):
    def __init__(self, status: int, body: dict[str, Any]) -> None:
        super().__init__(body.get("error", f"HTTP status {status}"))
        self.status, self.body = status, body


def build_slice_path(slice_id: str) -> str:
    return f"/v1/slices/{quote(slice_id, safe='')}"


class _Server(NamedTuple):
    is_secure: bool
    host: str
    port: int
    prefix: str

    def create_connection(self) -> http.client.HTTPConnection:
        connection_class = http.client.HTTPSConnection if self.is_secure else http.client.HTTPConnection
        return connection_class(self.host, self.port, timeout=CONNECT_TIMEOUT_S)


def _parse_server(url: str) -> _Server:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        is_secure = parts.scheme == "https"
        port = parts.port or (443 if is_secure else 80)
        server = _Server(is_secure, parts.hostname or "", port, parts.path.rstrip("/"))
        server.create_connection()
    except (ValueError, http.client.InvalidURL) as error:
        raise InvalidInputError(f"the controller's address {url!r} is not a URL: {error}") from None
    return server


class Client:
    """Holds one persistent connection and is not thread-safe.

    `url` may list an active and a standby controller, separated by commas. The client follows the standby's redirect,
    and tries the next controller when one cannot be reached. It repeats only a `GET` whose connection broke.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self.url = (
            url or os.environ.get("DCBNS_API_URL") or f"http://127.0.0.1:{os.environ.get('DCBNS_API_PORT') or 8180}"
        )
        # The first is in use.
        self._servers = deque(_parse_server(each.strip()) for each in self.url.split(","))
        self._connection = self._servers[0].create_connection()
        self._headers = {"Content-Type": "application/json"}
        if token := token or os.environ.get("DCBNS_API_TOKEN"):
            self._headers["Authorization"] = f"Bearer {token}"

    def get(self, path: str) -> Any:
        return self._request_json("GET", path)

    def get_bytes(self, path: str) -> bytes:
        try:
            return self._send_request("GET", path).read()
        except (OSError, http.client.HTTPException) as error:
            raise self._close_with_error(error) from None

    def post(self, path: str, body: object) -> Any:
        return self._request_json("POST", path, body)

    def patch(self, path: str, body: object) -> Any:
        return self._request_json("PATCH", path, body)

    def delete(self, path: str) -> Any:
        return self._request_json("DELETE", path)

    def stream_events(self) -> Iterator[tuple[str, Any]]:
        """Yield each server-sent event's kind and data until the connection closes."""
        kind = ""
        for line in self._send_request("GET", "/v1/events"):
            field, _, value = line.decode().rstrip("\n").partition(": ")
            if field == "event":
                kind = value
            elif field == "data":
                yield kind, json.loads(value)

    def close(self) -> None:
        self._connection.close()

    def _request_json(self, method: str, path: str, body: object = None) -> Any:
        return self._read_json(self._send_request(method, path, body))

    def _send_request(self, method: str, path: str, body: object = None) -> http.client.HTTPResponse:
        payload = None if body is None else json.dumps(body, default=str).encode()
        failure_count, deadline = 0, None
        while True:
            is_sent = False
            try:
                self._ensure_connected()
                is_sent = True
                self._connection.request(method, self._servers[0].prefix + path, payload, self._headers)
                response = self._connection.getresponse()
                # A controller that has no store did nothing with the request.
                if (
                    response.status == 503
                    and "Retry-After" in response.headers
                    and failure_count + 1 < len(self._servers)
                ):
                    failure_count += 1
                    self._select_next_server()
                    continue
                if response.status != 307:
                    break
                response.read()
            except (OSError, http.client.HTTPException) as error:
                failure, failure_count = self._close_with_error(error), failure_count + 1
                if failure_count >= len(self._servers) or (is_sent and method != "GET"):
                    raise failure from None
                continue
            # The standby redirects to a leader that has died until it has taken over.
            if deadline and time.monotonic() > deadline:
                raise UnavailableError(f"the standby redirects to {response.headers['Location']}, which does not lead")
            time.sleep(REDIRECT_RETRY_DELAY_S if deadline else 0)
            failure_count, deadline = 0, deadline or time.monotonic() + FAILOVER_TIMEOUT_S
            self._follow_redirect(response.headers["Location"] or "")
        if response.status >= 400:
            raise ApiError(response.status, self._read_json(response) or {})
        return response

    def _ensure_connected(self) -> None:
        connection = self._connection
        # An idle socket becomes readable when the server closes it. Reconnect first: a failed POST cannot be retried.
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:
            connection.close()
        if not connection.sock:
            connection.connect()
            connection.sock.settimeout(TIMEOUT_S)

    def _follow_redirect(self, location: str) -> None:
        leader = _parse_server(re.split(r"/(?:v1/|metrics|openapi)", location, maxsplit=1)[0])
        if self._servers[0].is_secure and not leader.is_secure:
            raise UnavailableError(f"the standby redirects from HTTPS to {location}; set the leader's advertise_url")
        if leader in self._servers:
            self._servers.remove(leader)
        self._servers.appendleft(leader)
        self.close()
        self._connection = leader.create_connection()

    def _read_json(self, response: http.client.HTTPResponse) -> Any:
        try:
            return json.loads(response.read() or "null")
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise self._close_with_error(error) from None

    def _select_next_server(self) -> None:
        self.close()
        self._servers.rotate(-1)
        self._connection = self._servers[0].create_connection()

    def _close_with_error(self, error: Exception) -> UnavailableError:
        self._select_next_server()
        return UnavailableError(
            f"no controller answers at {self.url} ({error}). "
            "Start one with `ryu-manager ryu_dcbns.app` or `dcbns lab up demo`, or set DCBNS_API_URL."
        )
