import csv
import json
import os
import signal
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner

from ryu_dcbns.agent.weights import load_weights, save_weights
from ryu_dcbns.cli import dcbns
from ryu_dcbns.formats import load_network, write_network, write_trace
from ryu_dcbns.formats.generators import generate_trace, generate_workload
from ryu_dcbns.model.errors import DcbnsError, InvalidInputError, UnavailableError
from ryu_dcbns.simulation.comparison import Comparison, ExecutionOptions, compare, plots, repeat
from ryu_dcbns.simulation.comparison.labels import shorten_labels
from ryu_dcbns.simulation.comparison.latex import format_latex_table
from ryu_dcbns.simulation.comparison.settings import Case
from ryu_dcbns.simulation.comparison.tables import Results
from ryu_dcbns.simulation.provenance import compute_digest, get_versions
from ryu_dcbns.simulation.runner import _run_on_dask_worker
from ryu_dcbns.simulation.simulator import simulate

RANDOM_POLICY = """import random
class Coin:
    def choose(self, offer):
        return random.choice(offer.candidates)
"""
IN_PROCESS = ExecutionOptions(workers=1)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "coin.py").write_text(RANDOM_POLICY)
    write_network(load_network("mixed:20:9"), "mine.json")


@pytest.fixture
def no_plots(monkeypatch):
    """Disable plotting, which takes most of a small comparison's time."""
    monkeypatch.setattr("ryu_dcbns.simulation.comparison.write_plots", lambda results, output_directory: None)


def make_comparison(**changes):
    settings = {"policies": ["shortest", "coin.py"], "networks": ["mine.json"], "seeds": [0, 1], "count": 60}
    return Comparison.parse(settings | changes)


def read_rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def count_new_runs(comparison, output_directory, **options):
    reports = []
    compare(
        comparison,
        output_directory,
        ExecutionOptions(workers=1, progress=lambda done, total: reports.append(done), **options),
    )
    return reports[-1] - reports[0]


def test_compare_writes_the_simulator_results(tmp_path):
    arguments = "--network mixed:20 --network mine.json --policy shortest --policy dcb --load 1,4 --seeds 7-8"
    arguments += " --label dcb DCB-NS --metric acceptance"
    result = CliRunner().invoke(dcbns, ["compare", *arguments.split(), "--count", "60", "--workers", "1"])
    assert result.exit_code == 0, result.output
    results = {tuple(row.values())[:4]: row for row in read_rows("comparison/results.csv")}
    assert len(results) == 16
    expected = [simulate(*generate_workload("mixed", 20, 60, 4, seed), "dcb", seed).summary() for seed in (7, 8)]
    assert float(results["dcb", "mixed:20", "4.0", "8"]["revenue_share"]) == expected[1]["revenue_share"]
    for name in ("revenue_to_cost", "average_revenue", "node_utilization", "link_utilization", "path_rtt_ms"):
        assert float(results["dcb", "mixed:20", "4.0", "8"][name]) == expected[1][name] > 0
    rejections = [tuple(row.values()) for row in read_rows("comparison/rejections.csv")]
    counts = {row[4]: int(row[5]) for row in rejections if row[:4] == ("dcb", "mixed:20", "4.0", "8")}
    assert counts == expected[1]["rejections"] != {}
    assert "& DCB-NS &" in (tmp_path / "comparison/table.tex").read_text()
    summary = {tuple(row.values())[:4]: row for row in read_rows("comparison/summary.csv")}
    mean = float(summary["dcb", "mixed:20", "4.0", "acceptance"]["mean"])
    assert mean == pytest.approx((expected[0]["acceptance"] + expected[1]["acceptance"]) / 2)
    assert (tmp_path / "comparison/acceptance.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "comparison/revenue_share.pdf").read_bytes().startswith(b"%PDF")


def test_repeat_is_identical_after_inputs_are_deleted(tmp_path, no_plots):
    write_trace(generate_trace(load_network("mine.json"), count=60), "mine.csv")
    compare(make_comparison(requests="mine.csv", count=None, loads=[1, 5]), "first", IN_PROCESS)
    for name in ("mine.json", "mine.csv", "coin.py"):
        os.remove(name)
    assert repeat("first/record.json", "second", ExecutionOptions(workers=2)).identical
    assert (tmp_path / "first/results.csv").read_bytes() == (tmp_path / "second/results.csv").read_bytes()
    slow, fast = (
        row["acceptance"] for row in read_rows("first/results.csv") if (row["policy"], row["seed"]) == ("shortest", "0")
    )
    assert float(fast) < float(slow)


def test_repeat_detects_different_results_and_modified_copies(tmp_path, no_plots):
    compare(make_comparison(), "first", IN_PROCESS)
    record = json.loads((tmp_path / "first/record.json").read_text())
    record["settings"]["count"], record["versions"]["numpy"] = 61, "1.0"
    (tmp_path / "first/record.json").write_text(json.dumps(record))
    repeat_result = repeat("first", "second", IN_PROCESS)
    assert (repeat_result.identical, repeat_result.changes) == (False, ["numpy"])
    next(tmp_path.glob("first/inputs/*.py")).write_text(RANDOM_POLICY + "\n")
    with pytest.raises(InvalidInputError, match="has changed"):
        repeat("first", "third", IN_PROCESS)


def test_only_missing_runs_execute_and_results_are_not_overwritten(tmp_path, no_plots):
    assert count_new_runs(make_comparison(), "out") == 4
    assert count_new_runs(make_comparison(seeds=[0, 1, 2]), "out") == 2
    with pytest.raises(InvalidInputError, match="differ in seeds"):
        count_new_runs(make_comparison(), "out")
    (tmp_path / "coin.py").write_text(RANDOM_POLICY.replace("random.choice(offer.candidates)", "0"))
    with pytest.raises(InvalidInputError, match=r"differ in policy coin\.py"):
        count_new_runs(make_comparison(seeds=[0, 1, 2]), "out")
    assert count_new_runs(make_comparison(seeds=[0, 1, 2]), "out", overwrite=True) == 3
    with pytest.raises(InvalidInputError, match="holds other files"):
        count_new_runs(make_comparison(), tmp_path)


def test_editing_an_imported_module_invalidates_results(tmp_path, no_plots):
    (tmp_path / "coin.py").write_text("import coin_weights\n" + RANDOM_POLICY)
    (tmp_path / "coin_weights.py").write_text("BIAS = 1")
    count_new_runs(make_comparison(), "out")
    (tmp_path / "coin_weights.py").write_text("BIAS = 2")
    assert count_new_runs(make_comparison(), "out", overwrite=True) == 2


def test_shortened_labels_stay_unique():
    specs = ["lab/my.py:Mine:caution=0.5", "lab/coin.py", "paper:c=0.5", "zoo/Kdl.gml", "backbone:sndlib/geant"]
    assert shorten_labels(specs) == [
        "Mine:caution=0.5",
        "coin.py",
        "paper:c=0.5",
        "Kdl.gml",
        "backbone:sndlib/geant",
    ]
    assert shorten_labels(["old/net.json", "new/net.json"]) == ["old/net.json", "new/net.json"]


def test_latex_table_escapes_labels_and_marks_the_best_mean():
    labels = {"coin.py": "[a] 5% \\input{x}\n$~^#", "mine.json": "R&D_net", "path_length": "Hops"}
    comparison = make_comparison(metrics=["acceptance", "path_length", "acceptance_mmtc"], labels=labels)
    values = {"shortest": (0.5, 2), "coin.py": (0.75, 12.5)}
    runs = {
        Case(policy, "mine.json", 1, seed): {
            "acceptance": acceptance + seed / 100,
            "path_length": path_length,
            "acceptance_mmtc": None,
        }
        for policy, (acceptance, path_length) in values.items()
        for seed in (0, 1)
    }
    assert format_latex_table(Results(comparison, runs)).splitlines()[1:] == [
        r"\begin{tabular}{lrlrrr}",
        r"\toprule",
        r"Network & Load & Policy & Acceptance & Hops & Acceptance (mmtc) \\",
        r"\midrule",
        r"R\&D\_net & 1 & shortest & $0.505 \pm 0.064$ & $\mathbf{2.0} \pm 0.0$ & -- \\",
        r" &  & {[}a{]} 5\% \textbackslash{}input\{x\} \$\textasciitilde{}\textasciicircum{}\# & "
        r"$\mathbf{0.755} \pm 0.064$ & $12.5 \pm 0.0$ & -- \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_labels_appear_in_plots_and_invalidate_no_run(no_plots):
    assert count_new_runs(make_comparison(), "out") == 4
    labels = {"coin.py": "Random", "mine.json": "Campus", "path_length": "Hops", "load": "Offered load"}
    comparison = make_comparison(labels=labels, metrics=["path_length"])
    assert count_new_runs(comparison, "out") == 0
    figure = plots.plot_metric(compare(comparison, "out", IN_PROCESS), "path_length", ["mine.json"])
    [axes], [legend] = figure.axes, figure.legends
    assert (axes.get_title(), axes.get_xlabel(), axes.get_ylabel()) == ("Campus", "Offered load", "Hops")
    assert [text.get_text() for text in legend.get_texts()] == ["shortest", "Random"]


def test_a_record_with_fewer_result_columns_is_repeated_on_those_columns(tmp_path, no_plots):
    columns = ["requests", "accepted", "declined", "policy_failures", "acceptance", "revenue_share", "reward"]
    columns += ["resource_efficiency", "acceptance_embb", "acceptance_urllc", "acceptance_mmtc"]
    results = compare(make_comparison(), "old", IN_PROCESS)
    record = json.loads((tmp_path / "old/record.json").read_text())
    del record["result_column_count"], record["settings"]["metrics"], record["settings"]["labels"]
    record["results_sha256"] = compute_digest(results.format_runs_csv(columns).encode())
    record["versions"]["ryu_dcbns_code"] = "old"
    (tmp_path / "old/record.json").write_text(json.dumps(record))
    assert repeat("old", "new", IN_PROCESS).identical
    with pytest.raises(InvalidInputError, match="differ in ryu_dcbns_code; choose a new --out"):
        compare(make_comparison(), "old", IN_PROCESS)


def test_a_failing_policy_is_reported(no_plots, tmp_path):
    (tmp_path / "coin.py").write_text(RANDOM_POLICY.replace("random.choice", "1 / 0 or "))
    arguments = "--network demo --policy coin.py --seeds 1 --count 5"
    assert "Warning: coin.py failed" in CliRunner().invoke(dcbns, ["compare", *arguments.split()]).output


def test_worker_crash_is_reported(tmp_path):
    (tmp_path / "coin.py").write_text("import os\n" + RANDOM_POLICY.replace("random.choice", "os._exit(1) or "))
    with pytest.raises(UnavailableError, match="a worker died"):
        compare(make_comparison(), "out", ExecutionOptions(workers=2))


@pytest.mark.parametrize(
    "changes",
    [
        {"policies": ["shortst"]},
        {"policies": ["paper:z=1"]},
        {"networks": ["mixed:1"]},
        {"metrics": ["speed"]},
        {"labels": {"dbc": "DCB"}},
    ],
)
def test_invalid_settings_fail_before_any_output(changes):
    with pytest.raises(InvalidInputError):
        compare(make_comparison(**changes), "out", IN_PROCESS)
    assert not os.path.exists("out")


def test_an_interrupted_command_resumes_to_the_same_results(tmp_path, no_plots):
    # With BLOCK set, seed 1 sleeps, so the interruption always falls between finished and unfinished runs.
    blocking_code = "import os, random, time\nif random.random() == random.Random(1).random() and os.getenv('BLOCK'):\n"
    (tmp_path / "coin.py").write_text(f"{blocking_code}    time.sleep(100)\n{RANDOM_POLICY}")

    arguments = "--network mine.json --policy shortest --policy coin.py --seeds 2 --count 60 --workers 2 --out out"
    journal = tmp_path / "out/runs.jsonl"
    command = [sys.executable, "-m", "ryu_dcbns.cli", "compare", *arguments.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | {"BLOCK": "1"}) as process:
        while process.poll() is None and not (journal.exists() and journal.read_text().count("\n") == 3):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert "the same command resumes" in process.communicate(timeout=30)[1]
    assert process.returncode == 130

    journal.write_text(journal.read_text() + '{"version": 1, "key": "cut sho')
    assert count_new_runs(make_comparison(), "out") == 1
    assert count_new_runs(make_comparison(), "out") == 0
    assert read_rows("out/results.csv") == list(
        csv.DictReader(compare(make_comparison(), "whole", IN_PROCESS).format_runs_csv().splitlines())
    )


def test_a_dask_cluster_gives_the_same_results(no_plots):
    distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")
    local = compare(make_comparison(), "local", IN_PROCESS)
    cluster_options = {
        "n_workers": 1,
        "threads_per_worker": 2,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**cluster_options) as cluster:
        assert (
            compare(make_comparison(), "remote", ExecutionOptions(dask=cluster.scheduler_address)).format_runs_csv()
            == local.format_runs_csv()
        )
        assert cluster.scheduler.n_tasks == 4


FILE_POLICY = """import pathlib
class Fixed:
    def __init__(self, weights="default.pt"):
        path = pathlib.Path(weights)
        self.accepts = (path / "model" if path.is_dir() else path).read_text() == "accept"
    def choose(self, offer):
        with open("log.txt", "a") as log:
            log.write("decision\\n")
        return 0 if self.accepts else None
"""


def count_accepted(spec, **options):
    comparison = make_comparison(policies=[spec], seeds=[0], count=5)
    [result] = compare(comparison, "out", ExecutionOptions(workers=1, **options)).runs.values()
    assert not result["policy_failures"]
    return result["accepted"]


@pytest.mark.parametrize(
    ("spec", "path", "label"),
    [
        ("fixed.py:Fixed:weights=q.pt", "q.pt", "file q.pt"),
        ("fixed.py:weights=saved", "saved/model", "file saved"),
        ("fixed.py", "default.pt", "dependency default.pt"),
    ],
)
def test_changing_a_policy_data_file_invalidates_results(tmp_path, no_plots, spec, path, label):
    (tmp_path / "fixed.py").write_text(FILE_POLICY)
    (tmp_path / "saved").mkdir()
    (tmp_path / path).write_text("accept")
    assert count_accepted(spec) > 0
    assert label in json.loads((tmp_path / "out/record.json").read_text())["inputs"]
    assert count_new_runs(make_comparison(policies=[spec], seeds=[0], count=5), "out") == 0
    (tmp_path / path).write_text("reject")
    with pytest.raises(InvalidInputError, match=f"differ in {label}"):
        count_accepted(spec)
    assert count_accepted(spec, overwrite=True) == 0


def test_changing_built_in_policy_weights_invalidates_results_and_repeat_uses_the_copy(tmp_path, no_plots):
    weights = load_weights()
    comparison = make_comparison(policies=["shortest", "dcb:weights=q.npz"], seeds=[0])
    for scale, expected_run_count in ((1, 2), (50, 1)):
        with open("q.npz", "wb") as file:
            save_weights(file, weights._replace(prices=[scale * price for price in weights.prices]))
        assert count_new_runs(comparison, "out", overwrite=True) == expected_run_count
    os.remove("q.npz")
    result = repeat("out", "again", IN_PROCESS)
    assert (result.identical, result.changes) == (True, [])


@pytest.mark.parametrize("spec", ["outer_policy.py", "outer_policy:Outer"])
def test_editing_a_module_imported_inside_a_function_changes_the_results(tmp_path, no_plots, monkeypatch, spec):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "outer_policy.py").write_text(
        "class Outer:\n    def choose(self, offer):\n        import middle\n        return middle.CHOICE\n"
    )
    (tmp_path / "middle.py").write_text("from inner_package.values import CHOICE")
    (tmp_path / "inner_package").mkdir()
    (tmp_path / "inner_package/values.py").write_text("CHOICE = 0")
    try:
        assert count_accepted(spec) > 0
        (tmp_path / "inner_package/values.py").write_text("CHOICE = None")
        assert count_accepted(spec, overwrite=True) == 0
    finally:
        for name in ("outer_policy", "middle", "inner_package", "inner_package.values"):
            sys.modules.pop(name, None)


def test_dask_worker_rejects_a_different_copy_of_a_file(tmp_path):
    (tmp_path / "q.pt").write_text("old")
    with pytest.raises(DcbnsError, match=r"q\.pt on a Dask worker differs"):
        _run_on_dask_worker("key", dict, get_versions(), {"q.pt": compute_digest(b"new")})
