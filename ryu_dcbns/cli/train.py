"""`dcbns train`."""

import sys
from contextlib import AbstractContextManager
from typing import Any

import click


@click.command(context_settings={"show_default": True})
@click.option("--output", "-o", default="weights.npz", metavar="FILE")
@click.option("--seed", type=click.IntRange(min=0), default=0)
@click.option(
    "--rounds", type=click.IntRange(min=0), default=20, help="Price fitting rounds; 0 keeps the shipped prices."
)
@click.option("--workloads", "workload_count", type=click.IntRange(min=1), default=36, help="Per bandit training pass.")
@click.option(
    "--setting-workloads",
    "setting_workload_count",
    type=click.IntRange(min=0),
    default=12,
    help="Per scenario of the setting selector; 0 keeps the shipped selector.",
)
def command(output: str, seed: int, rounds: int, workload_count: int, setting_workload_count: int) -> None:
    """Train the default policy's weights on generated workloads."""
    from ryu_dcbns.agent.weights import load_weights, save_weights
    from ryu_dcbns.formats.files import replace_atomically
    from ryu_dcbns.simulation.pretraining import PASS_COUNT, fit_bandit
    from ryu_dcbns.simulation.price_fitting import fit_prices
    from ryu_dcbns.simulation.setting_fitting import SCENARIO_COUNT, fit_settings

    # Opened first, so that an unwritable path is reported before training starts.
    with replace_atomically(output) as temporary_path, temporary_path.open("wb") as file:
        weights = load_weights()
        if rounds:
            with _create_progress_bar("Prices", rounds) as bar:
                weights = weights._replace(prices=fit_prices(rounds, seed, on_round=lambda _: bar.update(1)))
        with _create_progress_bar("Bandit", PASS_COUNT * workload_count) as bar:
            weights = fit_bandit(weights, workload_count, seed, lambda: bar.update(1))
        if setting_workload_count:
            with _create_progress_bar("Settings", SCENARIO_COUNT * setting_workload_count) as bar:
                weights = fit_settings(weights, setting_workload_count, seed, lambda: bar.update(1))
        save_weights(file, weights)
    click.echo(f"Wrote {output}. Use it with --policy dcb:weights={output}")


def _create_progress_bar(label: str, length: int) -> AbstractContextManager[Any]:
    return click.progressbar(length=length, label=label, file=sys.stderr, hidden=not sys.stderr.isatty())
