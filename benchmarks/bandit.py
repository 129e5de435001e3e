"""Ablations of the default policy, with paired 95% confidence intervals on seeds that training never uses."""

from collections import Counter
from collections.abc import Callable, Sequence

import click
import numpy as np

from benchmarks.report import print_table
from benchmarks.workload_runs import Workload, request_count_option
from ryu_dcbns.agent.dcb import Dcb
from ryu_dcbns.agent.dcb_settings import CHAIN_SETTINGS
from ryu_dcbns.agent.setting_selector import BASELINE_POLICIES
from ryu_dcbns.agent.weights import TrainedWeights, load_weights
from ryu_dcbns.formats.generators import generate_backbone, generate_network, generate_trace, generate_workload
from ryu_dcbns.simulation.intervals import Interval
from ryu_dcbns.simulation.simulator import Simulator

# A name, and the network's generator and load.
SHIFTING_NETWORKS = (
    ("three tiers, 30 nodes", lambda seed: generate_network("mixed", 30, seed), 2.0),
    ("backbone", lambda seed: generate_backbone(seed=seed), 2.0),
)
SHIFTING_REQUEST_COUNT = 2500
# By kind: the node count and the request count.
SIZES = {
    "mixed": (30, 1000),
    "backbone": (50, 1000),
    "shifting": (30, 1500),
    "waxman": (40, 600),
    "paper": (60, 300),
    "tiered": (60, 300),
    "graphs": (30, 400),
    "multisite": (40, 400),
    "multipoint": (40, 400),
    "overbooking": (30, 600),
}
LOADS = 0.5, 1.0, 2.0, 4.0
TERM_WORKLOADS = (
    ("paper", 100, 250),
    ("paper", 180, 200),
    ("mixed", 60, 1500),
    ("backbone", 50, 1500),
    ("waxman", 70, 700),
)
# The weights that switch a term off when they are 0.
PRICE_TERMS = (
    *(
        "link_flat",
        "link_capacity",
        "link_fragmentation",
        "link_fit",
        "link_congestion",
        "link_mean_load",
        "link_stranding",
    ),
    *(
        "transit",
        "transit_packing",
        "node_capacity",
        "node_fragmentation",
        "node_fit",
        "node_congestion",
        "node_stranding",
    ),
    *("low_latency", "endpoint_price", "pool_price"),
)

# Acceptance and revenue share.
type Shares = tuple[float, float]


def run_policy(
    workload: Workload,
    policy: str = "dcb",
    learning: bool = True,
    weights: TrainedWeights | None = None,
    on_step: Callable[[Simulator], None] = lambda _: None,
) -> Shares:
    simulator = Simulator(*workload, policy, learning=learning)
    if weights:
        get_strategy(simulator).load_weights(weights)
    while not simulator.done:
        simulator.step()
        on_step(simulator)
    summary = simulator.report().summary()
    return summary["acceptance"], summary["revenue_share"]


def get_strategy(simulator: Simulator) -> Dcb:
    assert isinstance(simulator.engine.strategy, Dcb)
    return simulator.engine.strategy


def compute_gains(shares: Sequence[Shares], baselines: Sequence[Shares]) -> list[Interval]:
    return list(map(Interval.from_differences, zip(*shares, strict=True), zip(*baselines, strict=True), strict=True))


def format_means(shares: Sequence[Shares]) -> str:
    return " / ".join(f"{mean:.3f}" for mean in np.mean(shares, axis=0))


def print_shifting_ablation(seeds: range, request_count: int | None) -> None:
    weights = load_weights()
    # With a zero head and no noise, the network corrects no score.
    zeros = {name: 0 * weights.network[name] for name in ("head", "noise")}
    variants: dict[str, tuple[str, bool, TrainedWeights | None]] = {
        "learning off": ("dcb", False, None),
        "no neural network": ("dcb", False, weights._replace(network=weights.network | zeros)),
        **{f"always {each.name}": (f"dcb:setting={each.name}", True, None) for each in CHAIN_SETTINGS},
        **{f"policy {policy}": (policy, True, None) for policy in BASELINE_POLICIES},
    }
    for name, generate, load in SHIFTING_NETWORKS:
        count, choices = request_count or SHIFTING_REQUEST_COUNT, Counter[str]()
        workloads = [
            Workload(each := generate(seed), generate_trace(each, "shifting", count, load, seed)) for seed in seeds
        ]

        def count_choice(simulator: Simulator, choices: Counter[str] = choices) -> None:
            choices[get_strategy(simulator).get_selector(simulator.records[-1].request).setting.name] += 1

        shares = [run_policy(workload, on_step=count_choice) for workload in workloads]
        rows = [["dcb", format_means(shares), "", "", ""]]
        for variant, arguments in variants.items():
            others = [run_policy(workload, *arguments) for workload in workloads]
            ratio = Interval.from_ratio((1 - each[1] for each in shares), (1 - each[1] for each in others))
            gains = [gain.text("+.3f") for gain in compute_gains(shares, others)]
            rows.append([variant, format_means(others), *gains, ratio.text(".2f")])
        header = ["variant", "acceptance / revenue share", "dcb's gain in acceptance", "in revenue share"]
        print_table(f"Shifting traces on {name}", [*header, "lost revenue, dcb / variant"], rows)
        click.echo(", ".join(f"{setting} {count / choices.total():.0%}" for setting, count in choices.most_common()))


def print_load_comparison(seeds: range, request_count: int | None, kinds: Sequence[str]) -> None:
    rows = []
    for kind in kinds:
        node_count, count = SIZES[kind]
        for load in LOADS:
            workloads = [
                Workload(*generate_workload(kind, node_count, request_count or count, load, seed)) for seed in seeds
            ]
            shares, *baselines = (
                [run_policy(each, policy) for each in workloads] for policy in ("dcb", *BASELINE_POLICIES)
            )
            gains = [gain for others in baselines for gain in compute_gains(shares, others)]
            cells = [gain.text("+.3f") + (" (loss)" if (gain.high or 0) < 0 else "") for gain in gains]
            rows.append([f"{kind}:{node_count}", f"{load:g}", format_means(shares), *cells])
    header = [f"{metric} over {policy}" for policy in BASELINE_POLICIES for metric in ("acceptance", "revenue share")]
    print_table("The gain of dcb over each baseline", ["workload", "load", "dcb", *header], rows)


def print_term_ablation(seeds: range, request_count: int | None) -> None:
    weights, policy = load_weights(), "dcb:setting=balanced:beam=8"
    workloads = [
        Workload(*generate_workload(kind, node_count, request_count or count, seed=seed))
        for kind, node_count, count in TERM_WORKLOADS
        for seed in seeds
    ]
    shares, rows = [run_policy(workload, policy, False) for workload in workloads], []
    for term in PRICE_TERMS:
        reduced = weights._replace(prices=weights.prices._replace(**{term: 0.0}))
        others = [run_policy(workload, policy, False, reduced) for workload in workloads]
        rows.append([term, *(gain.text("+.4f") for gain in compute_gains(shares, others))])
    clamped, unclamped = (
        [run_policy(each, f"{policy}:clamp={clamp}") for each in workloads] for clamp in (0.03, 10_000)
    )
    rows.append(["the 3% clamp", *(gain.text("+.4f") for gain in compute_gains(clamped, unclamped))])
    print_table("What each price term adds", ["term", "acceptance", "revenue share"], rows)


@click.command()
@click.argument("table", type=click.Choice(("shifting", "loads", "terms")), default="shifting")
@click.option("--seeds", "seed_count", type=click.IntRange(min=2), default=3)
@click.option("--kind", "kinds", type=click.Choice(SIZES), multiple=True, help="For `loads`. The default is all.")
@request_count_option
def main(table: str, seed_count: int, kinds: tuple[str, ...], request_count: int | None) -> None:
    seeds = range(1, seed_count + 1)
    if table == "loads":
        print_load_comparison(seeds, request_count, kinds or tuple(SIZES))
    else:
        (print_shifting_ablation if table == "shifting" else print_term_ablation)(seeds, request_count)


if __name__ == "__main__":
    main()
