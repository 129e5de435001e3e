"""`dcbns lab`."""

import functools
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import urlsplit

import click

from ryu_dcbns.cli.output import json_option, print_json, print_table
from ryu_dcbns.model.errors import InvalidInputError

if TYPE_CHECKING:
    from mininet_topos.lab import ExternalController, Lab
    from mininet_topos.running import RunningLab

_PASSTHROUGH_SETTINGS = {"ignore_unknown_options": True, "allow_interspersed_args": False}
_EXAMPLE_COMMANDS = """\
  dcbns slice create --type embb --source {host}
  dcbns lab exec {host} -- ping ADDRESS
  dcbns lab links"""


@click.group("lab")
def command() -> None:
    """Run an emulated network with its own Open vSwitch. Needs root.

    NETWORK is any network file, `demo`, or a generated one such as paper:100:7.
    """


def _with_new_lab(function: Callable[..., None]) -> Callable[..., None]:
    @click.argument("network")
    @click.option("--policy", help="The policy of the lab's controller.  [default: $DCBNS_POLICY, or dcb]")
    @click.option(
        "--api-port", type=click.IntRange(1, 65535), help="The API port.  [default: the first free one from 8180]"
    )
    @click.option("--state-dir", metavar="DIR", help="Persist slices and learned state in this directory.")
    @click.option("--standby", is_flag=True, help="Run an active and a standby controller, on PostgreSQL.")
    @click.option("--attach", metavar="[HOST:]PORT", help="Use a controller that you started, such as 6653.")
    @click.option("--url", metavar="URL", help="That controller's API, if not at the default address.")
    @functools.wraps(function)
    def wrapper(
        network: str,
        policy: str | None,
        api_port: int | None,
        state_dir: str | None,
        standby: bool,
        attach: str | None,
        url: str | None,
        **arguments: Any,
    ) -> None:
        from mininet_topos.lab import Lab, ManagedController

        if attach and (policy or api_port or state_dir or standby):
            raise click.UsageError(
                "--policy, --api-port, --state-dir and --standby configure the managed controller "
                "and cannot be used with --attach"
            )
        if url and not attach:
            raise click.UsageError("--url requires --attach")
        controller = (
            _parse_controller_address(attach, url)
            if attach
            else ManagedController.from_cli_options(policy, api_port, state_dir)
        )
        with Lab(network, controller, standby=standby) as lab:
            if attach:
                click.echo(f"Waiting for the controller at {attach} to discover the network.", err=True)
            lab.wait_ready()
            function(lab, **arguments)

    return wrapper


def _parse_controller_address(address: str, url: str | None) -> ExternalController:
    from mininet_topos.lab import ExternalController
    from ryu_dcbns.client import Client
    from ryu_dcbns.settings import is_loopback

    try:
        parts = urlsplit(f"//127.0.0.1:{address}" if address.isdigit() else f"//{address.removeprefix('tcp:')}")
        host, port = parts.hostname or "127.0.0.1", parts.port or ExternalController.port
    except ValueError as error:
        raise InvalidInputError(f"--attach {address} must be PORT or HOST:PORT: {error}") from None
    if not (url or os.environ.get("DCBNS_API_URL") or is_loopback(host)):
        return ExternalController(port, host)
    api_url = Client(url).url.rstrip("/")
    return ExternalController(port, host, api_url if "://" in api_url else f"http://{api_url}")


def _with_running_lab(function: Callable[..., None]) -> Callable[..., None]:
    @click.option("--lab", "lab_id", metavar="ID", help="Which lab.  [default: $DCBNS_LAB, or the only one]")
    @functools.wraps(function)
    def wrapper(lab_id: str | None, **arguments: Any) -> None:
        from mininet_topos.running import find_lab

        function(find_lab(lab_id), **arguments)

    return wrapper


@command.command("up")
@_with_new_lab
def start_lab(lab: Lab) -> None:
    """Start a lab, and open a shell in which `dcbns` addresses this lab. Without a terminal, wait for Ctrl-C."""
    network = lab.network
    click.echo(
        f"Lab {lab.id} is up: {len(network.nodes)} switches, {len(network.edges)} links, {len(network.hosts)} hosts."
    )
    if lab.database:
        for controller in lab.controllers:
            click.echo(f"Dashboard and API: {controller.api_url}, of process {controller.process.pid}")
    elif lab.api_url:
        click.echo(f"Dashboard and API: {lab.api_url}")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        click.echo("Ctrl-C stops it.")
        lab.wait_for_interrupt()
        return
    if network.hosts:
        click.echo(f"Try:\n{_EXAMPLE_COMMANDS.format(host=network.hosts[0].id)}")
    click.echo("This is a new shell. Leaving it with `exit` stops the lab.")
    _run_with_environment(lab, [os.environ.get("SHELL") or "sh"])
    click.echo(f"Lab {lab.id} is stopped.")


@command.command("run")
@_with_new_lab
@click.argument("argv", metavar="-- COMMAND", nargs=-1, required=True)
def run_command(lab: Lab, argv: tuple[str, ...]) -> None:
    """Run a lab for the duration of one command, and exit with that command's exit code."""
    code = _run_with_environment(lab, list(argv))
    lab.check_controller()
    _exit_with_status(code)


@command.command("exec", context_settings=_PASSTHROUGH_SETTINGS)
@_with_running_lab
@click.argument("host")
@click.argument("argv", metavar="-- COMMAND", nargs=-1, required=True, type=click.UNPROCESSED)
def exec_command(lab: RunningLab, host: str, argv: tuple[str, ...]) -> None:
    """Run a command on a host. HOST `-` is the switches' namespace, for tools such as ovs-ofctl."""
    argv = argv[1:] if argv[0] == "--" else argv
    if not argv:
        raise click.UsageError("give a command after --")
    _exit_with_status(_wait_for_process(lab.popen(None if host == "-" else host, argv)))


@command.command("list")
@json_option
def list_labs(as_json: bool) -> None:
    """List the running labs."""
    from mininet_topos.running import list_running_labs

    labs = [
        {"id": lab.id, "network": lab.network.name, "switches": len(lab.plan.switches), "api_url": lab.api_url}
        for lab in list_running_labs()
    ]
    _print_rows("labs", labs, as_json)


@command.command("hosts")
@_with_running_lab
@json_option
def list_hosts(lab: RunningLab, as_json: bool) -> None:
    """List the lab's hosts."""
    _print_rows("hosts", [host.model_dump() for host in lab.network.hosts], as_json)


@command.command("links")
@_with_running_lab
@json_option
def list_links(lab: RunningLab, as_json: bool) -> None:
    """List the lab's links and their injected faults."""
    rows = [
        {
            "id": link,
            "bandwidth_mbps": lab.plan.links[link].bandwidth_mbps,
            "state": "cut" if fault.down else "up",
            "loss_percent": fault.loss_percent,
            "added_delay_ms": fault.delay_ms,
        }
        for link, fault in lab.get_link_faults().items()
    ]
    _print_rows("links", rows, as_json)


@command.command("log")
@_with_running_lab
def print_log(lab: RunningLab) -> None:
    """Print the log of the lab's controllers and function daemon."""
    from mininet_topos.controller import LOG_FILES

    paths = [path for path in map(lab.sandbox.get_path, LOG_FILES) if path.exists()]
    if not paths:
        raise InvalidInputError("this lab has no managed controller")
    for path in paths:
        if len(paths) > 1:
            click.echo(f"==> {path.name} <==")
        click.echo(path.read_bytes(), nl=False)


@command.command("cut")
@_with_running_lab
@click.argument("link")
@click.option("--silent", is_flag=True, help="Drop every frame but leave the ports up.")
def cut_link(lab: RunningLab, link: str, silent: bool) -> None:
    """Cut a link, named by its id or as NODE-NODE."""
    lab.cut(link, silent=silent)
    click.echo(f"Link {link} is cut.")


@command.command("loss")
@_with_running_lab
@click.argument("link")
@click.argument("percent", type=lambda text: float(text.removesuffix("%")))
def set_loss(lab: RunningLab, link: str, percent: float) -> None:
    """Silently drop PERCENT of a link's frames in each direction."""
    lab.set_loss(link, percent)
    click.echo(f"Link {link} loses {percent:g}% each way.")


@command.command("delay")
@_with_running_lab
@click.argument("link")
@click.argument("milliseconds", type=lambda text: float(text.removesuffix("ms")))
def set_delay(lab: RunningLab, link: str, milliseconds: float) -> None:
    """Add delay to a link, each way."""
    lab.set_delay(link, milliseconds)
    click.echo(f"Link {link} takes {milliseconds:g} ms longer each way.")


@command.command("restore")
@_with_running_lab
@click.argument("link")
def restore_link(lab: RunningLab, link: str) -> None:
    """Undo a link's cut, loss and delay."""
    lab.restore_link(link)
    click.echo(f"Link {link} is restored.")


@command.command("vlan")
@_with_running_lab
@click.argument("host")
@click.argument("vlan", type=int)
@click.argument("addresses", metavar="[ADDRESS/LENGTH]...", nargs=-1)
def add_vlan(lab: RunningLab, host: str, vlan: int, addresses: tuple[str, ...]) -> None:
    """Give a host a tagged interface, with IPv4 or IPv6 addresses."""
    endpoint = lab.add_vlan(host, vlan, *addresses)
    click.echo(f"Host {host} has interface vlan{vlan}. A slice names it as {endpoint}.")


@command.command("prefix")
@_with_running_lab
@click.argument("host")
@click.argument("address", metavar="ADDRESS/LENGTH")
def add_prefix(lab: RunningLab, host: str, address: str) -> None:
    """Put an IPv4 or IPv6 address behind a host, and have the other hosts route its prefix through that host."""
    lab.add_prefix(host, address)
    click.echo(f"{address} is behind host {host}.")


@command.command("plan")
@click.argument("network")
@click.argument("output")
def write_plan(network: str, output: str) -> None:
    """Write NETWORK with the hosts, ports and dpids that a lab or `mn --custom` gives it.

    A controller that you start yourself then knows the hosts by name, with DCBNS_NETWORK=OUTPUT.
    """
    from mininet_topos.network_checks import check_address_pool, warn_if_disconnected
    from mininet_topos.plan import LabPlan
    from ryu_dcbns.formats import load_network, write_network
    from ryu_dcbns.formats.files import reject_output_over_input

    reject_output_over_input(output, [network])
    lab_plan = LabPlan(load_network(network))
    check_address_pool(lab_plan, os.environ)
    warn_if_disconnected(lab_plan)
    planned = lab_plan.network
    write_network(planned, output)
    click.echo(f"Wrote {output}: {len(planned.nodes)} switches and {len(planned.hosts)} hosts.")


def _print_rows(name: str, rows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json({name: rows})
    elif rows:
        print_table([field.upper() for field in rows[0]], (list(row.values()) for row in rows))
    else:
        click.echo(f"No {name}.")


def _run_with_environment(lab: Lab, argv: list[str]) -> int:
    try:
        process = subprocess.Popen(argv, env=lab.build_environment())
    except OSError as error:
        raise InvalidInputError(f"cannot run {argv[0]}: {error.strerror}") from None
    return _wait_for_process(process)


def _wait_for_process(process: subprocess.Popen[Any]) -> int:
    """Return the exit code of `process`. Forward SIGTERM, and ignore SIGINT, which the terminal sends to it too."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, _: process.send_signal(number))
    return process.wait()


def _exit_with_status(code: int) -> NoReturn:
    sys.exit(code if code >= 0 else 128 - code)
