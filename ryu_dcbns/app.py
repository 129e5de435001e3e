"""The Ryu app: `ryu-manager ryu_dcbns.app`. It constructs and connects the controller's components."""

import configparser
import contextlib
import logging
import os
import resource
import signal
import socket
import sys
from typing import Any, NoReturn

import eventlet

from ryu_dcbns.agent.engine import Engine
from ryu_dcbns.api.server import serve
from ryu_dcbns.controller.garbage_collection import CollectionScheduler
from ryu_dcbns.controller.reload import reload_files
from ryu_dcbns.controller.service import Controller, load_configured_network
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.openflow.connection import listener
from ryu_dcbns.openflow.connection.framework import CONF, BaseApp, load_module
from ryu_dcbns.openflow.connection.manager import ConnectionManager
from ryu_dcbns.openflow.protocol.messages import VERSION
from ryu_dcbns.settings import Settings
from ryu_dcbns.slicing import timeline

log = logging.getLogger(__name__)
handler: Any = load_module("controller.handler")
ofp_event: Any = load_module("controller.ofp_event")
PERIODIC_TASK_INTERVAL_S = 0.02


class DcbnsApp(BaseApp):
    # OpenFlow 1.0 and 1.2 are accepted only to read the switch's dpid and report it as unsupported.
    OFP_VERSIONS = (1, 3, VERSION)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # There is no state to save yet, so SIGINT exits at once, even while Numba compiles a kernel.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        self._is_reload_due = False
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "_is_reload_due", True))
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        self._settings = settings = Settings.from_sources(_read_config_section(), os.environ)
        network = load_configured_network(settings)
        engine = Engine(settings.policy, settings.seed, settings.learning, cooperative_timeout=eventlet.Timeout)
        openflow_port = listener.install_listener()
        self._api_socket = _open_api_socket(settings)
        engine.warm_up()
        timeline.warm_up()
        self._controller = controller = Controller(
            settings, network, engine, settings.get_state_directory(openflow_port), on_deposed=self._request_restart
        )
        self._connections = ConnectionManager(controller.dataplane)
        listener.install_shared_sockets(self._connections.admit_connection, controller.dataplane.channel_listener)
        self._collections = CollectionScheduler()
        self._is_stopping = self._is_deposed = False

    def start(self) -> Any:
        super().start()
        # Ryu misses a KeyboardInterrupt raised in another green thread, and SIGTERM would skip the final checkpoint.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: setattr(self, "_is_stopping", True))
        eventlet.spawn_n(serve, self._api_socket, self._controller, self._settings)
        return eventlet.spawn(self._run_main_loop)

    @handler.set_ev_cls(ofp_event.EventOFPStateChange, [handler.MAIN_DISPATCHER, handler.DEAD_DISPATCHER])
    def _handle_state_change(self, event: Any) -> None:
        self._connections.handle_state_change(event.datapath, is_connected=event.state == handler.MAIN_DISPATCHER)

    def _request_restart(self, reason: str) -> None:
        log.warning("Restarting as a standby: %s", reason)
        self._is_deposed = True

    def _run_main_loop(self) -> NoReturn:
        while not (self._is_stopping or self._is_deposed):
            try:
                if self._is_reload_due:
                    self._is_reload_due = False
                    reload_files(self._controller)
                self._controller.run_periodic_tasks()
                self._collections.run_due_collection()
            except Exception:
                log.exception("A periodic task failed")
            eventlet.sleep(PERIODIC_TASK_INTERVAL_S)
        self._controller.close()
        log.info("Stopped")
        logging.shutdown()
        if not self._is_stopping:
            # The new process inherits this disposition, and reads the files anyway.
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
        os._exit(0)


def _read_config_section() -> dict[str, str]:
    """Parse `[dcbns]` directly, because Ryu's option parser silently ignores misspelled names."""
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, default_section="", inline_comment_prefixes="#"
    )
    try:
        parser.read(CONF.config_file, encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise InvalidInputError(f"cannot read the config file: {error}") from None
    return {name: value.strip("\"'") for name, value in parser.items("dcbns")} if parser.has_section("dcbns") else {}


def _open_api_socket(settings: Settings) -> socket.socket:
    if settings.api_fd is None:
        return listener.bind_socket(settings.api_host, settings.api_port, "the API", "DCBNS_API_PORT")
    return socket.fromfd(settings.api_fd, socket.AF_INET, socket.SOCK_STREAM)
