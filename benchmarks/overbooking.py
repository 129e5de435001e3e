"""Revenue and availability of statistical slices in simulation, against a moving-average rule tuned in hindsight."""

from collections import defaultdict
from pathlib import Path

import click

from benchmarks.baselines.moving_average import run_rule_in_hindsight
from benchmarks.report import print_table
from benchmarks.workload_runs import Workload, check_decisions, checker_option, load_workload
from ryu_dcbns.formats.generators import generate_network_from_spec, generate_trace
from ryu_dcbns.formats.generators.usage import DEFAULT_AVAILABILITY, set_availability
from ryu_dcbns.simulation.intervals import Interval
from ryu_dcbns.simulation.simulator import simulate

# No constant of the forecaster was chosen on a seed from this one on.
FIRST_SEED = 1000
# A generated trace's arrival rate grows with the node count, so a small network is loaded as if it had this many.
_MIN_NODE_COUNT = 45
_RULE = "Moving average, best z in hindsight"
# By name: the policy, whether the slices stay statistical, and whether the networks are trained.
_VARIANTS = {
    "No overbooking": ("priced", False, True),
    "Forecast, `priced`": ("priced", True, True),
    "Forecast, `dcb`, `--no-learning`": ("dcb", True, False),
    "Forecast, `dcb`": ("dcb", True, True),
}
_ABLATIONS = ("Forecast, `priced`", "Forecast, `dcb`, `--no-learning`")


def build_workload(source: str, request_count: int | None, seed: int) -> Workload:
    if Path(source).is_dir():
        return load_workload(source, request_count, seed)
    network = generate_network_from_spec(source, seed)
    load = max(_MIN_NODE_COUNT / len(network.nodes), 1.0)
    return Workload(network, generate_trace(network, "overbooking", request_count or 2000, load, seed))


@click.command()
@click.argument("sources", nargs=-1)
@click.option("--seeds", "seed_count", default=5, show_default=True, type=click.IntRange(min=1))
@click.option("--requests", "request_count", type=click.IntRange(min=1), help="For each seed. The default is 2000.")
@click.option("--availability", default=DEFAULT_AVAILABILITY, show_default=True, type=click.FloatRange(0.5, 0.99999))
@click.option("--ablation", is_flag=True, help="Also run without the bid prices, and without training.")
@checker_option
def main(
    sources: tuple[str, ...],
    seed_count: int,
    request_count: int | None,
    availability: float,
    ablation: bool,
    checker: Path | None,
) -> None:
    """Each of SOURCES is a generated network, such as mixed:50 (the default), or a workload directory."""
    variants = {name: variant for name, variant in _VARIANTS.items() if ablation or name not in _ABLATIONS}
    for source in sources or ("mixed:50",):
        revenues: dict[str, list[float]] = defaultdict(list)
        acceptances: dict[str, list[float]] = defaultdict(list)
        violations: dict[str, list[float]] = defaultdict(list)
        for seed in range(FIRST_SEED, FIRST_SEED + (1 if Path(source).is_dir() else seed_count)):
            network, requests = build_workload(source, request_count, seed)
            rule = run_rule_in_hindsight(network, requests, 1 - availability)
            results = {_RULE: (rule.revenue_share, rule.acceptance, rule.violation_share)}
            for name, (policy, is_statistical, learning) in variants.items():
                workload = Workload(network, set_availability(requests, availability if is_statistical else 1.0))
                report = simulate(*workload, policy, learning=learning)
                if checker:
                    check_decisions(checker, workload, (record.as_decision() for record in report.records))
                summary = report.summary()
                results[name] = summary["revenue_share"], summary["acceptance"], report.violation_share
            for name, values in results.items():
                for column, value in zip((revenues, acceptances, violations), values, strict=True):
                    column[name].append(value)
        print_table(
            f"{source} at availability {availability:g}: paired 95% intervals over {len(revenues[_RULE])} seeds",
            ["Admission", "Revenue share", "Gain over the rule", "Acceptance", "Highest `violation_share`"],
            (
                [
                    name,
                    Interval.from_samples(shares).text(),
                    "-" if name == _RULE else Interval.from_differences(shares, revenues[_RULE]).text("+.3f"),
                    Interval.from_samples(acceptances[name]).text(),
                    f"{max(violations[name]):.4f}",
                ]
                for name, shares in revenues.items()
            ),
        )


if __name__ == "__main__":
    main()
