"""The WSGI application and its eventlet server."""

import logging
import socket
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import eventlet.wsgi
import falcon
from pydantic_core import to_json

from ryu_dcbns.api.functions import OUTPUT_PATH, FunctionOutputResource
from ryu_dcbns.api.http_protocol import CachingHttpProtocol
from ryu_dcbns.api.metrics import MetricsResource
from ryu_dcbns.api.middleware import CALLER_KEY, AuthMiddleware, LeaderMiddleware, read_json
from ryu_dcbns.api.openapi import build_openapi_document
from ryu_dcbns.api.routes import OPERATIONS, Operation, RequestContext
from ryu_dcbns.api.schemas import build_error_document
from ryu_dcbns.api.stream import EventStream
from ryu_dcbns.controller.service import Controller
from ryu_dcbns.model.errors import DcbnsError
from ryu_dcbns.settings import Settings

log = logging.getLogger(__name__)
STATIC_DIRECTORY = Path(__file__).with_name("static")
MAX_CONNECTIONS = 10_000
IDLE_TIMEOUT_S = 60


def build_app(controller: Controller, settings: Settings) -> falcon.App:
    def handle_request(operation: Operation, request: falcon.Request, response: falcon.Response, id: str = "") -> None:
        if caller := request.env.get(CALLER_KEY):
            id = operation.authorize_tenant(controller, caller, id)
        options = operation.options.parse(request.params, "query") if request.params else operation.default_options
        body = read_json(request) if operation.body else None
        _write_json(response, *operation.handler(RequestContext(controller, settings, options, body, id, caller)))

    app = falcon.App(middleware=[AuthMiddleware(settings.api_token, controller.tenants)])
    if controller.election:
        app.add_middleware(LeaderMiddleware(controller.election))
    app.req_options.strip_url_path_trailing_slash = True
    resources: dict[str, dict[str, Any]] = {}
    for operation in OPERATIONS:
        resources.setdefault(operation.route, {})[f"on_{operation.method.lower()}"] = partial(handle_request, operation)
    resources["/"] = {"on_get": _serve_dashboard}
    for path in ("/openapi.json", "/v1/openapi.json"):
        resources[path] = {"on_get": lambda request, response: _write_json(response, 200, build_openapi_document())}
    for path, responders in resources.items():
        app.add_route(path, SimpleNamespace(**responders))
    app.add_route("/v1/events", EventStream(controller))
    app.add_route(OUTPUT_PATH, FunctionOutputResource(controller))
    app.add_route("/metrics", MetricsResource(controller))
    app.add_static_route("/static", STATIC_DIRECTORY)
    app.add_error_handler(Exception, _handle_unexpected_error)
    app.add_error_handler(
        DcbnsError, lambda request, response, error, params: _write_json(response, *build_error_document(error))
    )
    app.set_error_serializer(
        lambda request, response, error: _write_json(
            response, error.status_code, {"error": error.description or error.title}
        )
    )
    return app


def serve(listener: socket.socket, controller: Controller, settings: Settings) -> None:
    # Accepted sockets inherit TCP_NODELAY. Without it, a response in two segments waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    log.info("API and dashboard on http://%s:%d", *listener.getsockname()[:2])
    eventlet.wsgi.server(
        listener,
        build_app(controller, settings),
        log=logging.getLogger("ryu_dcbns.http"),
        protocol=CachingHttpProtocol,
        log_output=False,
        max_size=MAX_CONNECTIONS,
        minimum_chunk_size=0,
        socket_timeout=IDLE_TIMEOUT_S,
        debug=False,
    )


def _write_json(response: falcon.Response, status: int, document: object) -> None:
    response.status = status
    if document is not None:
        response.content_type, response.data = falcon.MEDIA_JSON, to_json(document, inf_nan_mode="null")


def _serve_dashboard(request: falcon.Request, response: falcon.Response) -> None:
    response.content_type, response.data = falcon.MEDIA_HTML, (STATIC_DIRECTORY / "index.html").read_bytes()


def _handle_unexpected_error(
    request: falcon.Request, response: falcon.Response, error: Exception, params: dict[str, Any]
) -> None:
    log.error("%s %r failed", request.method, request.path, exc_info=error)
    _write_json(response, 500, {"error": "internal error; the controller's log has the traceback"})
