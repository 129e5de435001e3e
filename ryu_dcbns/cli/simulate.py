"""`dcbns simulate`."""

import json
import sys
from contextlib import AbstractContextManager, ExitStack, redirect_stdout
from typing import Any

import click

from ryu_dcbns.cli.output import json_option, print_json, print_table

# The columns of the two tables, by summary key.
_TABLES = (
    {
        "requests": "REQUESTS",
        "acceptance": "ACCEPTANCE",
        "revenue_share": "REVENUE SHARE",
        "revenue_to_cost": "REVENUE/COST",
        "average_revenue": "AVERAGE REVENUE",
        "reward": "REWARD",
        "resource_efficiency": "EFFICIENCY",
        "throughput": "THROUGHPUT",
    },
    {
        "node_utilization": "NODE UTILIZATION",
        "link_utilization": "LINK UTILIZATION",
        "path_length": "PATH LENGTH",
        "path_rtt_ms": "PATH RTT MS",
    },
)


@click.command()
@click.option("--network", required=True, metavar="FILE", help="A network file, or a generated one such as mixed:100.")
@click.option("--requests", required=True, metavar="FILE", help="A trace, as JSON Lines, JSON, YAML or CSV.")
@click.option(
    "--policy",
    default="dcb",
    show_default=True,
    help="dcb, paper, paper-thompson, paper-epsilon, shortest, widest, priced, random, or your own as FILE.py:CLASS.",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--decisions", metavar="OUT", help="Write each decision to this file, as JSON Lines.")
@click.option("--learning/--no-learning", default=True, help="Whether the policy learns online.")
@click.option("--max-concurrent", type=click.IntRange(min=0), help="Reject requests while this many slices are active.")
@click.option(
    "--lossy-share", type=click.FloatRange(0, 1), default=0.0, help="Fraction of links with hidden packet loss."
)
@click.option("--lossy-for", type=float, default=600.0, show_default=True, help="Mean seconds that a link stays lossy.")
@click.option("--heal/--no-heal", default=True, help="Whether a slice is rerouted on an SLA violation.")
@click.option("--outcomes/--no-outcomes", default=True, help="Whether loss reports are passed to the policy.")
@click.option("--moves", is_flag=True, help="Move statistical slices off links that near overload, as is done live.")
@click.option("--diagnose", is_flag=True, help="Find each rejection's bottleneck and what would fit. Slower.")
@json_option
def command(
    network: str,
    requests: str,
    policy: str,
    seed: int,
    decisions: str | None,
    learning: bool,
    max_concurrent: int | None,
    lossy_share: float,
    lossy_for: float,
    heal: bool,
    outcomes: bool,
    moves: bool,
    diagnose: bool,
    as_json: bool,
) -> None:
    """Simulate a policy on a request trace, without switches."""
    from ryu_dcbns.formats import load_network, load_trace
    from ryu_dcbns.formats.files import reject_output_over_input, replace_atomically
    from ryu_dcbns.model.errors import DcbnsError
    from ryu_dcbns.simulation.faults import Faults
    from ryu_dcbns.simulation.simulator import Simulator

    if decisions:
        policy_files = [part.partition("=")[2] or part for part in policy.split(":")]
        reject_output_over_input(decisions, [network, network.rpartition(":")[0], requests, *policy_files])
    faults = Faults(lossy_share, lossy_for, heal, outcomes) if lossy_share else None
    substrate, trace = load_network(network), load_trace(requests)
    with ExitStack() as stack:
        # Opened first, so that an unwritable path is reported before the simulation starts.
        decisions_file = (
            stack.enter_context(stack.enter_context(replace_atomically(decisions)).open("w")) if decisions else None
        )
        # Keep a user policy's prints out of the JSON on stdout.
        stack.enter_context(redirect_stdout(sys.stderr))
        with _report_compilation():
            simulator = Simulator(
                substrate,
                trace,
                policy,
                seed,
                learning=learning,
                max_concurrent=max_concurrent,
                faults=faults,
                diagnose=diagnose,
                overload_moves=moves,
            )
        with click.progressbar(trace, file=sys.stderr, hidden=not sys.stderr.isatty(), update_min_steps=20) as bar:
            for _ in bar:
                simulator.step()
        report = simulator.report()
        if decisions_file:
            decisions_file.writelines(json.dumps(record.as_decision()) + "\n" for record in report.records)
    summary = report.summary()
    if as_json:
        print_json(summary)
    else:
        _print_summary(summary)
        if any(request.usage_mbps for request in trace):
            click.echo(f"{summary['violation_share']:.2%} of statistical slices' samples met an overloaded link.")
    if "first_failure" in summary:
        count = summary["policy_failures"]
        raise DcbnsError(
            f"the policy failed on {count} requests, which were rejected. First: {summary['first_failure']}"
        )


def _report_compilation() -> AbstractContextManager[object]:
    from numba.core.event import Listener, install_listener

    class CompilationListener(Listener):
        reported = False

        def on_start(self, event: object) -> None:
            if not self.reported:
                self.reported = True
                click.echo("Compiling the placement kernels. This takes up to a minute, on first use only.", err=True)

        def on_end(self, event: object) -> None:
            pass

    return install_listener("numba:compile", CompilationListener())


def _print_summary(summary: dict[str, Any]) -> None:
    groups = {"all": summary, **summary["by_type"]}
    groups |= {f"state {state}": values for state, values in summary["by_state"].items()}
    for columns in _TABLES:
        rows = (
            [name, *(f"{values[key]:.3g}" if key == "reward" else values[key] for key in columns)]
            for name, values in groups.items()
        )
        print_table(["", *columns.values()], rows)
        click.echo()
    if summary["rejections"]:
        by_type = summary["by_type"]
        rows = (
            [constraint, count, *(values["rejections"].get(constraint, 0) for values in by_type.values())]
            for constraint, count in summary["rejections"].items()
        )
        print_table(["REJECTED BY", "all", *by_type], rows)
        click.echo()
    latency_ms = summary["decision_ms"]
    click.echo(
        f"Policy {summary['policy']} took {latency_ms['p50']:.2f} ms per decision (p99 {latency_ms['p99']:.2f} ms)."
    )
    if summary["declined"]:
        click.echo(f"It declined {summary['declined']} feasible requests.")
    if summary["evicted"]:
        click.echo(f"{summary['evicted']} slices were preempted.")
    if "length_rule_refusals" in summary:
        click.echo(f"Equation 6 alone rejected {summary['length_rule_refusals']} requests.")
    if "slice_seconds" in summary:
        violated, total, moves = (summary[key] for key in ("violated_slice_seconds", "slice_seconds", "moves"))
        click.echo(f"{violated:.0f} of {total:.0f} slice-seconds violated the SLA; {moves:.0f} slices were rerouted.")
    elif "moves" in summary:
        click.echo(f"{summary['moves']:.0f} slices were rerouted.")
