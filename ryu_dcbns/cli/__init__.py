"""The `dcbns` command. Each subcommand is imported on first use, which keeps start-up fast."""

import importlib
import sys

import click

from ryu_dcbns.cli.repeated_options import reject_repeated_options
from ryu_dcbns.model.errors import DcbnsError, escape_control_characters

# Each is the `command` of the module of the same name in this package.
SUBCOMMANDS = {
    "slice": "Create, inspect, resize and delete slices.",
    "network": "Show or drain the live network; generate, convert or draw one.",
    "function": "List network functions, read their output, and run their daemon.",
    "watch": "Follow slices and events as they happen.",
    "events": "List stored events: who changed what, and why slices moved.",
    "backup": "Copy a controller's slices and learned state to a file.",
    "restore": "Load a backup into an SQLite or PostgreSQL store.",
    "tenant": "Add tenants and tokens, and show quotas.",
    "lab": "Run an emulated network with its own Open vSwitch.",
    "demo": "Slice a small lab and check each SLA with real traffic.",
    "doctor": "Check this machine and the connected switches.",
    "simulate": "Simulate a policy on a request trace, without switches.",
    "trace": "Generate a request trace.",
    "compare": "Compare policies over networks, loads and seeds.",
    "replay": "Replay a request trace in a lab, with real traffic.",
    "reproduce": "Redraw the paper's figures and Table 4.",
    "train": "Train the default policy's weights.",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"{__name__}.{cmd_name}").command if cmd_name in SUBCOMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if name and command and not ctx.resilient_parsing:
            reject_repeated_options(command, name, arguments, ctx)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.ClickException as error:
            vars(error)["message"] = escape_control_characters(error.message)
            raise

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(SUBCOMMANDS.items()))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ryu_dcbns")
def dcbns() -> None:
    """5G network slicing on OpenFlow 1.3."""


def main() -> None:
    try:
        dcbns(prog_name="dcbns")
    except (DcbnsError, OSError) as error:
        sys.exit(escape_control_characters(f"Error: {error}"))
