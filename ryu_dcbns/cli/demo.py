"""`dcbns demo`."""

import itertools
import shlex
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import click

from ryu_dcbns.cli.output import print_table
from ryu_dcbns.model.errors import DcbnsError
from ryu_dcbns.model.network import Network
lazy from ryu_dcbns.emulation.demo_5g import NETWORK, FiveGDemo, check_prerequisites

PICTURE_FILE = "slicing-5g.png"


class TerminalReporter:
    def __init__(self) -> None:
        self._step_numbers = itertools.count(1)

    def print_step(self, title: str) -> None:
        click.secho(f"\n{next(self._step_numbers)}. {title}", bold=True)

    def print_message(self, text: str) -> None:
        click.echo(text)

    def print_table(self, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        print_table(header, rows)

    def print_result(self, passed: bool, text: str) -> None:
        click.echo(f"{click.style('ok', fg='green') if passed else click.style('FAILED', fg='red')}  {text}")


@click.command("demo")
@click.option("--scenario", type=click.Choice(["sla", "5g"], case_sensitive=False), default="sla", show_default=True)
@click.option("-o", "--output", metavar="FILE", help=f"The picture of 5g: PNG, PDF or SVG.  [default: {PICTURE_FILE}]")
@click.option("--stay", is_flag=True, help="Afterwards keep the lab up, with traffic, until Ctrl-C.")
def command(scenario: str, output: str | None, stay: bool) -> None:
    """Slice a lab, and check the slices with real traffic. Needs root. Exits 1 if a check fails.

    The scenario `sla` checks each SLA on twenty switches, through a flood and two faults. `5g` carries GTP-U between a
    gNB and a UPF, and saves a picture of the same traffic with and without slicing.
    """
    from mininet_topos.lab import Lab, ManagedController
    from ryu_dcbns.emulation.demo import Demo

    if output and scenario != "5g":
        raise click.UsageError("--output requires --scenario 5g")
    network: str | Network = "demo"
    create_demo: Callable[[Lab, TerminalReporter], Demo | FiveGDemo] = Demo
    if scenario == "5g":
        picture_path = Path(output or PICTURE_FILE)
        check_prerequisites(picture_path)
        network, create_demo = NETWORK, partial(FiveGDemo, picture_path=picture_path)
    start_time, terminal = time.monotonic(), TerminalReporter()
    terminal.print_step("Start Open vSwitch and `ryu-manager ryu_dcbns.app` in private network namespaces")
    with Lab(network, ManagedController.from_cli_options()) as lab:
        lab.wait_ready()
        network = lab.network
        click.echo(
            f"Discovered {len(network.nodes)} switches, {len(network.edges)} links and {len(network.hosts)} hosts."
        )
        click.echo(f"Dashboard: {lab.api_url}")
        demo = create_demo(lab, terminal)
        demo.run()
        if not demo.failures:
            click.secho(f"\nAll checks passed in {time.monotonic() - start_time:.0f} s.", bold=True)
        if stay:
            demo.start_background_traffic()
            click.echo(f"The slices are running, with traffic. The dashboard is at {lab.api_url}")
            click.echo("In another terminal, try `dcbns watch` or `sudo dcbns lab cut LINK`. Ctrl-C stops the lab.")
            lab.wait_for_interrupt()
        elif not demo.failures:
            options = "--scenario 5g --stay" if scenario == "5g" else "--stay"
            commands = f"`make demo ARGS={shlex.quote(options)}`, or `dcbns demo {options}`"
            click.echo(f"To explore it in a browser: {commands}.")
    if demo.failures:
        raise DcbnsError(f"checks failed: {'; '.join(demo.failures)}")
