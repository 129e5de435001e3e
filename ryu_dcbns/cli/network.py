"""`dcbns network`: show or drain the live network; generate, convert or draw a network file."""

from typing import TYPE_CHECKING, Any

import click

from ryu_dcbns.cli.live_network import drain_resource, show_network, undrain_resource

if TYPE_CHECKING:
    from ryu_dcbns.model.network import Network

AMOUNT = click.FloatRange(0, 1e9)
TIER_NAMES = ("access", "transport", "core")
FACTOR = click.FloatRange(1e-9, 1e9)


@click.group("network")
def command() -> None:
    """Show or drain the live network; generate, convert or draw a network file.

    \b
    Every NETWORK argument may be:
      a file           native JSON or YAML, node-link JSON, GML, GraphML, SNDlib
      Mininet code     script.py, topo.py:MyTopo, or topo.py:name,arguments
      a topohub name   germany50, topohub:topozoo/Abilene
      a generator      demo, paper:100:7, mixed:400, waxman:100, backbone:geant
    """


for live_command in (show_network, drain_resource, undrain_resource):
    command.add_command(live_command)


def _write_output(network: Network, output: str) -> None:
    from ryu_dcbns.formats.networks import format_network_as_json, write_network

    if output == "-":
        click.echo(format_network_as_json(network).encode(), nl=False)
        return
    write_network(network, output)
    hosts = f", {len(network.hosts)} hosts" if network.hosts else ""
    click.echo(f"Wrote {output}: {len(network.nodes)} nodes, {len(network.edges)} links{hosts}.")


@command.command()
@click.argument("kind", type=click.Choice(["demo", "paper", "mixed", "waxman", "backbone"]))
@click.argument("output", default="-")
@click.option("--nodes", type=int, help="Node count, for paper, mixed and waxman.  [default: 100]")
@click.option("--topology", help="The topohub network, for backbone.  [default: sndlib/germany50]")
@click.option("--seed", default=0, show_default=True)
def generate(kind: str, output: str, nodes: int | None, topology: str | None, seed: int) -> None:
    """Write a seeded network to OUTPUT, or print it.

    \b
    demo      20 switches in three tiers, always the same
    paper     the paper's Table 3
    mixed     three tiers, with less capacity at access
    waxman    a flat random graph
    backbone  a real topology with random capacities
    """
    from ryu_dcbns.formats.generators import DEFAULT_BACKBONE, generate_backbone, generate_network

    if nodes is not None and kind in ("demo", "backbone"):
        raise click.UsageError(f"--nodes does not apply to {kind}, whose shape is fixed")
    if topology and kind != "backbone":
        raise click.UsageError("--topology applies to backbone only")
    if kind == "backbone":
        _write_output(generate_backbone(topology or DEFAULT_BACKBONE, seed), output)
    else:
        _write_output(generate_network(kind, 100 if nodes is None else nodes, seed), output)


def _split_assignments(values: tuple[str, ...]) -> dict[str, str]:
    """Return the value of each NAME=VALUE by name. A bare VALUE has the empty name."""
    assignments: dict[str, str] = {}
    for name, _, value in (text.rpartition("=") for text in values):
        if assignments.setdefault(name, value) != value:
            raise click.BadParameter(f"{name or 'the default'} is given twice, as {assignments[name]} and {value}")
    return assignments


def _parse_tiers(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    tiers = {node: tier.lower() for node, tier in _split_assignments(values).items()}
    if not all(node and tier in TIER_NAMES for node, tier in tiers.items()):
        raise click.BadParameter("write NODE=access, NODE=transport or NODE=core")
    return tiers


def _parse_cores(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, float]:
    cores = {name: AMOUNT(amount, option, context) for name, amount in _split_assignments(values).items()}
    return (dict.fromkeys(TIER_NAMES, cores.pop("")) if "" in cores else {}) | cores


@command.command()
@click.argument("network")
@click.argument("output")
@click.option("--bandwidth", "bandwidth_mbps", type=AMOUNT, metavar="MBPS", help="For every link.")
@click.option(
    "--default-bandwidth", "default_bandwidth_mbps", type=AMOUNT, metavar="MBPS", help="Where none is stated."
)
@click.option(
    "--scale-bandwidth", "bandwidth_scale", type=FACTOR, default=1.0, metavar="FACTOR", help="For every link."
)
@click.option("--delay", "delay_ms", type=AMOUNT, metavar="MS", help="For every link.")
@click.option("--default-delay", "default_delay_ms", type=AMOUNT, metavar="MS", help="Where none is inferred.")
@click.option("--km-per-ms", type=FACTOR, default=200.0, metavar="KM", help="Propagation speed.  [default: 200]")
@click.option("--tier", "tiers", multiple=True, callback=_parse_tiers, metavar="NODE=TIER", help="Repeatable.")
@click.option("--cpu", multiple=True, callback=_parse_cores, metavar="[TIER=|NODE=]CORES", help="Repeatable.")
@click.option("--largest-island", is_flag=True, help="Keep only the largest connected component.")
def convert(network: str, output: str, **overrides: Any) -> None:
    """Write any NETWORK as native JSON or YAML, and list the inferred values. OUTPUT may be - to print it."""
    from ryu_dcbns.formats.files import reject_output_over_input
    from ryu_dcbns.formats.inference import Overrides
    from ryu_dcbns.formats.networks import convert_network

    reject_output_over_input(output, [network])
    converted, notes = convert_network(network, Overrides(**overrides))
    _write_output(converted, output)
    for note in notes or ["no value was inferred"]:
        click.echo(f"  {note}", err=output == "-")


@command.command()
@click.argument("network")
@click.argument("output", default="network.png")
def draw(network: str, output: str) -> None:
    """Draw any NETWORK to OUTPUT (.png, .pdf or .svg; network.png by default)."""
    from ryu_dcbns.formats.files import reject_output_over_input
    from ryu_dcbns.formats.networks import load_network
    from ryu_dcbns.formats.plotting import draw_network, save_figure

    reject_output_over_input(output, [network])
    loaded = load_network(network)
    save_figure(draw_network(loaded, loaded.name or network), output)
    click.echo(f"Wrote {output}.")
