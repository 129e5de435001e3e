"""Authentication, cross-origin checks, redirection to the leader and the request body size limit."""

import hmac
from functools import lru_cache
from urllib.parse import quote, urlsplit

import falcon

from ryu_dcbns.controller.election import Election
from ryu_dcbns.controller.tenants import TenantDirectory
from ryu_dcbns.formats import parse_json
from ryu_dcbns.settings import is_loopback

MAX_BODY_BYTES = 1 << 20
# The key, in the WSGI environment, of the tenant that sent the request. The operator's requests do not have it.
CALLER_KEY = "dcbns.caller"
_PROBE_PATHS = ("/healthz", "/readyz")
# Browsers POST these cross-origin without a CORS preflight. Form encoding is accepted because it is curl's default.
_REJECTED_CONTENT_TYPES = ("text/plain", "multipart/")
_CSP = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"
_HEADERS = {"X-Content-Type-Options": "nosniff"}
_GET_HEADERS = _HEADERS | {"Content-Security-Policy": _CSP, "Cache-Control": "no-cache"}


class AuthMiddleware:
    def __init__(self, operator_token: str | None, tenants: TenantDirectory) -> None:
        self._credentials, self._tenants = operator_token and f"Bearer {operator_token}".encode(), tenants
        self._requires_token = bool(operator_token or tenants.path)

    def process_request(self, request: falcon.Request, response: falcon.Response) -> None:
        response.set_headers(_GET_HEADERS if request.method == "GET" else _HEADERS)
        host, origin = request.get_header("Host") or "", request.get_header("Origin")
        if origin is not None and origin.partition("://")[2] != host:
            raise falcon.HTTPForbidden(description="cross-origin requests are forbidden")
        if self._requires_token:
            if not (request.path in ("/", *_PROBE_PATHS) or request.path.startswith("/static/")):
                self._authenticate_caller(request)
        # A DNS rebinding attack passes the Origin check, but its Host header carries the attacker's domain.
        elif not _is_loopback_host(host):
            raise falcon.HTTPForbidden(
                description="without a token, the Host header must be localhost or a loopback address"
            )

    def _authenticate_caller(self, request: falcon.Request) -> None:
        authorization = request.get_header("Authorization") or ""
        if self._credentials and hmac.compare_digest(authorization.encode(), self._credentials):
            return
        scheme, _, token = authorization.partition(" ")
        if scheme != "Bearer" or (tenant := self._tenants.find_by_token(token)) is None:
            raise falcon.HTTPUnauthorized(
                description="send the token as 'Authorization: Bearer ...'", challenges=["Bearer"]
            )
        request.env[CALLER_KEY] = tenant


class LeaderMiddleware:
    """A standby redirects to the leader. A leader that cannot reach the store serves only reads."""

    def __init__(self, election: Election) -> None:
        self._election = election

    def process_request(self, request: falcon.Request, response: falcon.Response) -> None:
        election = self._election
        if request.path in _PROBE_PATHS:
            return
        election.wait_for_transition()
        if election.may_act and (request.method == "GET" or not election.problem):
            return
        if election.problem or election.role == "leader":
            problem = election.problem or "this controller's lease has expired"
            raise falcon.HTTPServiceUnavailable(description=problem, retry_after=1)
        query = f"?{request.query_string}" if request.query_string else ""
        raise falcon.HTTPTemporaryRedirect(f"{election.leader_url}{quote(request.path)}{query}")


@lru_cache(maxsize=16)
def _is_loopback_host(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False


def read_json(request: falcon.Request) -> object:
    if (request.content_type or "").lower().startswith(_REJECTED_CONTENT_TYPES):
        raise falcon.HTTPUnsupportedMediaType(description="send the body as application/json")
    _check_body_size(request.content_length or 0)
    try:
        body = request.stream.read(MAX_BODY_BYTES + 1)
    except OSError, ValueError:
        raise falcon.HTTPBadRequest(
            description="the request body is incomplete", headers={"Connection": "close"}
        ) from None
    _check_body_size(len(body))
    return parse_json(body)


def _check_body_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise falcon.HTTPContentTooLarge(
            description=f"a body may be at most {MAX_BODY_BYTES} bytes", headers={"Connection": "close"}
        )
