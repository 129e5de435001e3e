"""The OpenFlow listener.

It replaces Ryu's server, which sets SO_REUSEPORT (two controllers then split the switches between them), has a
backlog of 50 connections, and loses its TLS settings after the first handshake.
"""

import logging
import socket
import ssl
from collections.abc import Callable
from typing import Any

import eventlet

from ryu_dcbns.model.errors import InvalidInputError, UnavailableError
from ryu_dcbns.openflow.connection.channel import ChannelListener
from ryu_dcbns.openflow.connection.framework import CONF, load_module
from ryu_dcbns.openflow.connection.shared_socket import AdmitConnection, SharedSocket, WriteBatcher

log = logging.getLogger(__name__)
controller: Any = load_module("controller.controller")
STANDARD_PORT, LEGACY_PORT = 6653, 6633
TLS_HANDSHAKE_TIMEOUT_S = 10
_serve_datapath = controller.Datapath.serve


def bind_socket(host: str, port: int, service_name: str, option: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return eventlet.listen((host, port), family, backlog=socket.SOMAXCONN, reuse_port=False)
    except (OSError, OverflowError) as error:
        raise UnavailableError(
            f"cannot listen for {service_name} on {host}:{port}: {error}. "
            f"If another controller is running, stop it, or choose another port with {option}."
        ) from None


def install_listener() -> int:
    """Bind the OpenFlow ports, on loopback by default, and make Ryu serve on them. Return the primary port."""
    for option in ("ofp_listen_host", "wsapi_host"):
        if option in CONF:
            CONF.set_default(option, "127.0.0.1")
    tls_context = _create_tls_context()
    configured_port = (
        (CONF.ofp_ssl_listen_port if tls_context else None) or CONF.ofp_tcp_listen_port or CONF.ofp_ssl_listen_port
    )
    option = "--ofp-ssl-listen-port" if tls_context else "--ofp-tcp-listen-port"
    ports = [configured_port] if configured_port else [STANDARD_PORT, LEGACY_PORT]
    server_sockets = [bind_socket(CONF.ofp_listen_host, port, "OpenFlow", option) for port in ports]

    def server_loop(_self: object, *_ports: int) -> None:
        _accept_connections(server_sockets.pop(), tls_context, controller.datapath_connection_factory)

    controller.OpenFlowController.server_loop = server_loop
    log.info("OpenFlow on %s:%s:%d", "ssl" if tls_context else "tcp", CONF.ofp_listen_host, ports[0])
    return ports[0]


def install_shared_sockets(admit_connection: AdmitConnection, listener: ChannelListener) -> None:
    """Make Ryu serve each connection on a `SharedSocket`."""
    write_batcher = WriteBatcher()

    def serve_on_shared_socket(datapath: Any) -> None:
        address = f"{datapath.address[0]}:{datapath.address[1]}"
        datapath.socket = SharedSocket(datapath.socket, address, write_batcher, admit_connection, listener)
        # Ryu's initial xid is random, and could fall in the channel's range.
        datapath.xid = 0
        _serve_datapath(datapath)

    controller.Datapath.serve = serve_on_shared_socket


def _create_tls_context() -> ssl.SSLContext | None:
    if not (CONF.ctl_privkey or CONF.ctl_cert or CONF.ca_certs or CONF.ofp_ssl_listen_port):
        return None
    if not (CONF.ctl_privkey and CONF.ctl_cert):
        raise InvalidInputError("OpenFlow over TLS needs both --ctl-privkey and --ctl-cert")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(CONF.ctl_cert, CONF.ctl_privkey)
        if CONF.ca_certs:
            context.load_verify_locations(CONF.ca_certs)
            context.verify_mode = ssl.CERT_REQUIRED
        # Only os-ken has this option.
        if "ciphers" in CONF and CONF.ciphers:
            context.set_ciphers(CONF.ciphers)
    except OSError as error:
        raise InvalidInputError(f"cannot use --ctl-cert, --ctl-privkey, --ca-certs or --ciphers: {error}") from None
    return context


def _accept_connections(server: socket.socket, tls_context: ssl.SSLContext | None, serve: Callable[..., None]) -> None:
    def handle_connection(sock: socket.socket, address: tuple[Any, ...]) -> None:
        if tls_context:
            try:
                sock.settimeout(TLS_HANDSHAKE_TIMEOUT_S)
                sock = tls_context.wrap_socket(sock, server_side=True)
            except OSError as error:
                log.warning("TLS handshake with %s failed: %s", address[0], error)
                return
        serve(sock, address)

    while True:
        try:
            eventlet.spawn_n(handle_connection, *server.accept())
        except OSError as error:
            log.warning("Cannot accept a switch: %s", error)
            eventlet.sleep(1)
