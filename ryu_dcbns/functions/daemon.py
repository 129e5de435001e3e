"""The HTTP daemon that runs functions beside an Open vSwitch. `protocol.py` lists its requests."""

import hmac
import logging
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NoReturn
from urllib.parse import parse_qs, urlsplit

from ryu_dcbns.formats.documents import parse_json
from ryu_dcbns.formats.files import MEGABYTE
from ryu_dcbns.functions.catalog import FunctionCatalog, load_catalog
from ryu_dcbns.functions.cleanup import DaemonResources
from ryu_dcbns.functions.protocol import COMMAND_TIMEOUT_S, StartRequest
from ryu_dcbns.functions.runtime import NamespaceRuntime
from ryu_dcbns.model.errors import DcbnsError, InvalidInputError, NotFoundError

log = logging.getLogger(__name__)

MAX_BODY_BYTES = MEGABYTE
PORT_CHECK_INTERVAL_S = 1.0
_STATUS_BY_ERROR: dict[type, HTTPStatus] = {
    InvalidInputError: HTTPStatus.UNPROCESSABLE_CONTENT,
    NotFoundError: HTTPStatus.NOT_FOUND,
}


class _RequestHandler(BaseHTTPRequestHandler):
    """An error's body is its message, as plain text."""

    timeout, disable_nagle_algorithm = COMMAND_TIMEOUT_S, True

    def __init__(self, runtime: NamespaceRuntime, token: str, *arguments: Any) -> None:
        self._runtime, self._credentials = runtime, f"Bearer {token}".encode()
        super().__init__(*arguments)

    def handle_request(self) -> None:
        status, media_type = HTTPStatus.OK, "text/plain"
        try:
            request_body = self._read_body()
            if hmac.compare_digest(self.headers.get("Authorization", "").encode(), self._credentials):
                body, media_type = self._dispatch_request(request_body)
            else:
                status, body = HTTPStatus.UNAUTHORIZED, b"the token differs from its DCBNS_FUNCTION_TOKEN"
        except (DcbnsError, OSError) as error:
            status, body = _STATUS_BY_ERROR.get(type(error), HTTPStatus.SERVICE_UNAVAILABLE), str(error).encode()
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = handle_request

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)

    def _dispatch_request(self, body: bytes) -> tuple[bytes, str]:
        url = urlsplit(self.path)
        match self.command, *url.path.strip("/").split("/"):
            case "GET", "v1", "instances":
                listing = self._runtime.list_instances(parse_qs(url.query).get("version", [""])[0])
                return listing.model_dump_json().encode(), "application/json"
            case "GET", "v1", "instances", instance_id, "output":
                return self._runtime.read_output(instance_id)
            case "POST", "v1", "instances":
                self._runtime.start_instances(StartRequest.parse(parse_json(body)).instances)
            case "DELETE", "v1", "instances", instance_id:
                self._runtime.stop_instance(instance_id)
            case _:
                raise NotFoundError(f"{self.command} {url.path[:100]} is not a request of the function daemon")
        return b"", "text/plain"

    def _read_body(self) -> bytes:
        length = self.headers.get("Content-Length", "0")
        if not (length.isdecimal() and len(length) < 10 and int(length) <= MAX_BODY_BYTES):
            raise InvalidInputError(f"Content-Length must be a number up to {MAX_BODY_BYTES}")
        return self.rfile.read(int(length))


class _Server(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, create_handler: Callable[..., _RequestHandler]) -> None:
        super().__init__(listener.getsockname(), create_handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A controller that stops leaves a poll unanswered.
        if not isinstance(sys.exception(), ConnectionError):
            log.exception("A request failed")


class _CatalogFile:
    """Read for each start, so that an edit needs no signal. While the file is invalid, its last valid content holds."""

    def __init__(self, path: str | None) -> None:
        self._path, self._catalog = path, load_catalog(path)

    def reload_catalog(self) -> FunctionCatalog:
        try:
            self._catalog = load_catalog(self._path)
        except InvalidInputError as error:
            log.warning("Keeping the previous catalog: %s", error)
        return self._catalog


def run_daemon(
    listener: socket.socket, token: str, catalog_path: str | None, database: str = "", *, stops_at_eof: bool = False
) -> NoReturn:
    """Serve until SIGINT, SIGTERM or, if `stops_at_eof`, the end of standard input. Then stop every function."""
    catalog_file = _CatalogFile(catalog_path)
    host, port = listener.getsockname()[:2]
    resources = DaemonResources(f"{os.stat('/proc/self/ns/net').st_ino}-{host}-{port}", database)
    lock = resources.acquire_lock()
    resources.remove_all()
    cleanup_process = resources.start_cleanup_process(lock)
    runtime = NamespaceRuntime(resources, catalog_file.reload_catalog)
    server = _Server(listener, partial(_RequestHandler, runtime, token))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    signal.signal(signal.SIGHUP, lambda *_: catalog_file.reload_catalog())
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    log.info("Listening on %s port %d", host, port)
    try:
        while not select.select([sys.stdin] * stops_at_eof, [], [], PORT_CHECK_INTERVAL_S)[0]:
            runtime.repair_ports()
    except KeyboardInterrupt:
        pass
    cleanup_process.kill()
    cleanup_process.wait()
    if not resources.directory.exists():
        os._exit(0)
    # Replacing the process ends every thread at once, so that none starts a function during the cleanup.
    lock.set_inheritable(True)
    os.execv(sys.executable, resources.build_cleanup_command())
