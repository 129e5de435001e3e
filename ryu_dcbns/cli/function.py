"""`dcbns function`."""

import logging
import os
import socket
import sys
from urllib.parse import quote

import click

from ryu_dcbns.cli.connect import pass_client
from ryu_dcbns.cli.output import json_option, print_json, print_table
from ryu_dcbns.client import Client, build_slice_path
from ryu_dcbns.model.errors import InvalidInputError, escape_control_characters


@click.group("function")
def command() -> None:
    """List network functions, read their output, and run their daemon."""


@command.command("list")
@json_option
@pass_client
def list_functions(client: Client, as_json: bool) -> None:
    """List the controller's function catalog."""
    document = client.get("/v1/functions")
    if as_json:
        print_json(document)
    else:
        print_table(["NAME", "DESCRIPTION"], [[each["name"], each["description"]] for each in document["functions"]])


@command.command("output")
@click.argument("slice_id", metavar="SLICE")
@click.argument("function")
@click.option("-o", "--output", metavar="FILE", help="Write to this file.  [default: standard output]")
@pass_client
def print_output(client: Client, slice_id: str, function: str, output: str | None) -> None:
    """Print a running function's results, such as its counters or its packet capture.

    FUNCTION is its name in the catalog, or its id in the slice, such as function0.
    """
    content = client.get_bytes(f"{build_slice_path(slice_id)}/functions/{quote(function, safe='')}/output")
    if output:
        from ryu_dcbns.formats.files import replace_atomically

        with replace_atomically(output) as temporary_path:
            temporary_path.write_bytes(content)
    elif not sys.stdout.isatty():
        sys.stdout.buffer.write(content)
    elif b"\0" in content:
        raise InvalidInputError(f"the output of {function} is binary: write it to a file with -o, or to a pipe")
    else:
        click.echo(escape_control_characters(content.decode(errors="replace").expandtabs().rstrip()))


@command.command("daemon")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(1, 65535), help="The port to listen on.  [default: 8179]")
@click.option("--catalog", metavar="FILE", envvar="DCBNS_FUNCTIONS", help="[default: $DCBNS_FUNCTIONS]")
@click.option("--database", metavar="ADDRESS", default="", help="Open vSwitch's database, as for ovs-vsctl --db.")
# The lab passes a listening socket, and holds the other end of standard input.
@click.option("--fd", "descriptor", type=int, hidden=True)
def start_daemon(host: str, port: int | None, catalog: str | None, database: str, descriptor: int | None) -> None:
    """Run functions for a controller, on the bridges of this machine's Open vSwitch. Needs root.

    The daemon and the controller must have the same DCBNS_FUNCTION_TOKEN. Stopping the daemon stops its functions.
    """
    from ryu_dcbns.functions.daemon import run_daemon
    from ryu_dcbns.functions.protocol import DEFAULT_PORT
    from ryu_dcbns.settings import MIN_TOKEN_LENGTH

    token = os.environ.get("DCBNS_FUNCTION_TOKEN", "").strip()
    if not (len(token) >= MIN_TOKEN_LENGTH and token.isascii()):
        raise InvalidInputError(f"set DCBNS_FUNCTION_TOKEN to a secret of at least {MIN_TOKEN_LENGTH} ASCII characters")
    if os.geteuid() != 0:
        raise InvalidInputError("the daemon creates network namespaces and cgroups, which needs root")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s function daemon: %(message)s")
    if descriptor is None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port or DEFAULT_PORT), family=family, backlog=socket.SOMAXCONN)
    else:
        listener = socket.socket(fileno=descriptor)
    run_daemon(listener, token, catalog or None, database, stops_at_eof=descriptor is not None)
