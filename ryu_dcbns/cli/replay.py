"""`dcbns replay`."""

import math
import sys
from contextlib import redirect_stdout
from statistics import median
from typing import Any

import click

from ryu_dcbns.cli.output import json_option, print_json, print_table

MAX_SECONDS = 86_400


def _require_finite(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter("must be a finite number")
    return value


@click.command("replay")
@click.option("--network", required=True, metavar="FILE", help="Any network, as for `dcbns simulate`.")
@click.option("--requests", required=True, metavar="FILE", help="A trace in which each chain has a source.")
@click.option("--policy", default="dcb", show_default=True, help="A built-in policy, or your own as FILE.py:CLASS.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--learning/--no-learning", default=True, help="Whether the policy keeps learning as it serves.")
@click.option("--count", type=click.IntRange(min=1), help="Replay only this many requests.")
@click.option(
    "--seconds",
    type=click.FloatRange(1, MAX_SECONDS),
    callback=_require_finite,
    default=60,
    show_default=True,
    help="The duration of the arrivals. At most 20 arrive per second, and fewer above 20 switches.",
)
@click.option(
    "--total-mbps",
    type=click.FloatRange(min=0.001),
    callback=_require_finite,
    help="The maximum total rate of all slices.  [default: 30, and less above 20 switches]",
)
@json_option
def command(network: str, requests: str, count: int | None, as_json: bool, **options: Any) -> None:
    """Replay a trace in a lab, with real traffic in each slice, and compare with the simulator. Needs root."""
    from mininet_topos.sandbox import require_root
    from ryu_dcbns.emulation.replay import Replay, ReplayOptions
    from ryu_dcbns.formats import load_network, load_trace

    loaded_network, trace = load_network(network), load_trace(requests)[:count]
    require_root()
    # Keep a user policy's output out of the JSON on stdout.
    with redirect_stdout(sys.stderr):
        replay = Replay(loaded_network, trace, ReplayOptions(**options))
    click.echo(
        f"Replaying {len(trace)} requests on {len(loaded_network.nodes)} switches in {replay.seconds:.0f} s.", err=True
    )
    with click.progressbar(length=len(trace), file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
        report = replay.run_lab(bar.update)
    if as_json:
        print_json(report)
    else:
        _print_slices(report["slices"])
        _print_summary(report)


def _compute_delivered_share(slice_: dict[str, Any]) -> float:
    return slice_["delivered_mbps"] / slice_["offered_mbps" if slice_["follows_usage"] else "promised_mbps"]


def _print_slices(slices: list[dict[str, Any]]) -> None:
    labels = {True: "accepted", False: "rejected"}
    print_table(
        ["ID", "TYPE", "SIMULATED", "LIVE", "SAME", "REQUESTED MBIT/S", "DELIVERED", "SHARE"],
        (
            [
                *(row["id"], row["type"], labels[row["simulated"]], labels[row["accepted"]]),
                "yes" if row["same_decision"] else "no",
                *(row["promised_mbps"], row["delivered_mbps"]),
                None if row["delivered_mbps"] is None else f"{_compute_delivered_share(row):.0%}",
            ]
            for row in slices
        ),
    )


def _print_summary(report: dict[str, Any]) -> None:
    runs = {"unscaled": "simulated, as written", "simulated": "simulated, as scaled", "measured": "measured, live"}
    click.echo()
    rows = ([title, report[run]["accepted"], report[run]["acceptance"]] for run, title in runs.items())
    print_table(["", "ACCEPTED", "ACCEPTANCE"], rows)
    click.echo(
        f"\nTime was scaled by {report['time_scale']:.3g}, and bandwidth by 1/{1 / report['bandwidth_scale']:g}."
    )
    click.echo(
        f"{report['same_decisions']} of {report['requests']} decisions matched the simulator's, including the route."
    )
    if shares := [_compute_delivered_share(row) for row in report["slices"] if row["delivered_mbps"] is not None]:
        click.echo(f"Slices delivered a median {median(shares):.0%} of their rate, and at worst {min(shares):.0%}.")
    if report["moved"]:
        click.echo(
            f"{report['moved']} slices were rerouted after faults, which overload can cause: increase --seconds."
        )
    if report["worst_lag_s"] > 1:
        click.echo(f"The replay ran up to {report['worst_lag_s']:.1f} s late: increase --seconds.")
