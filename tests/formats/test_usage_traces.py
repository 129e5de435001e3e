import pytest
from click.testing import CliRunner

from ryu_dcbns.cli.trace import command
from ryu_dcbns.formats import load_trace, write_trace
from ryu_dcbns.formats.generators import generate_workload
from ryu_dcbns.formats.measured_usage import add_measured_usage
from ryu_dcbns.formats.spreadsheet.rates import RateSeries, load_rates
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.usage import compute_sample_indices

CONNECTION = {"type": "embb", "source": "a1", "destination": "a2", "bandwidth_mbps": 10}


def load_text(tmp_path, text):
    (tmp_path / "rates.csv").write_bytes(text.encode())
    return load_rates(tmp_path / "rates.csv")


def build_request(**fields):
    return SliceRequest.parse(CONNECTION | {"id": "r", "availability": 0.99, "arrival_s": 5, "lifetime_s": 40} | fields)


def test_a_generated_trace_has_one_sample_for_each_interval_and_depends_only_on_its_seed():
    _, requests = generate_workload("overbooking", 20, 100, seed=3)
    statistical = [request for request in requests if request.availability < 1]
    assert 0 < len(statistical) < len(requests)
    for request in statistical:
        assert len(request.usage_mbps) == len(compute_sample_indices(request.arrival_s, request.lifetime_s))
        assert 0 <= min(request.usage_mbps) <= max(request.usage_mbps) <= request.bandwidth_mbps
    assert generate_workload("overbooking", 20, 100, seed=3)[1] == requests
    assert generate_workload("overbooking", 20, 100, seed=4)[1] != requests


@pytest.mark.parametrize(
    "text",
    [
        "time_s,video,Köln\n0,1.5,2\n60,3,\n",
        "\ufeffExport\r\nTime (min);video (kbps);Köln;\r\n1;3000;;\r\n0;1500;2,0;\r\n",
        "time\ttenant\trate_mbps\tnotes\n0\tvideo\t1.5\tx\n60\tvideo\t3\n\n0\tKöln\t2 Mbps\n",
        "id,Timestamp,Rate (Gbps)\nvideo,2026-03-01T01:00:00+01:00,0.0015\nvideo,2026-03-01 00:01,0.003\n"
        "Köln,2026-03-01T00:00Z,0.002\n",
        "time,video,Köln\n1772323200,1.5,2\n1772323260,3\n",
    ],
)
def test_every_layout_of_rates_gives_the_same_series(tmp_path, text):
    assert load_text(tmp_path, text) == {"video": ([0, 60], [1.5, 3]), "Köln": ([0], [2])}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1\n10,2", "no header row"),
        ("time,a\n", "has 0"),
        ("time,a\n0,1\n0,2", "line 3: 'a' has a second rate"),
        ("time,a\n0,-1", "line 2: a rate should be a number"),
        ("time,a\n0,nan", "line 2"),
        ("time,a\n0,1\nTotal,1", "line 3"),
        ("time,a\n0,1\n,1", "line 3: a rate has no time"),
        ("time,a\n0,1,5", "line 2: more cells than columns"),
        ("time,a (MBps)\n0,1", "line 1: 'MBps' may mean bytes"),
        ("time,tenant,octets\n0,a,1", "line 1: .* one column such as rate_mbps"),
    ],
)
def test_invalid_rates_are_rejected_with_their_line(tmp_path, text, message):
    with pytest.raises(InvalidInputError, match=message):
        load_text(tmp_path, text)


def test_a_slice_takes_its_own_series_averaged_and_capped_or_its_tenants_scaled_and_repeated():
    series = {"r": RateSeries([10, 15, 20, 30], [2, 4, 50, 1]), "acme": RateSeries([0, 10, 20], [100, 400, 200])}
    requests = [build_request(tenant="acme"), build_request(id="other", tenant="acme"), build_request(availability=1)]
    usages = [request.usage_mbps for request in add_measured_usage(requests, series)]
    assert usages == [[3, 10, 1, 1], [10, 5, 2.5, 10], None]
    with pytest.raises(InvalidInputError, match="request other: no series"):
        add_measured_usage([build_request(id="other")], series)


def test_the_trace_command_adds_measured_rates(tmp_path):
    rates, output, source = (str(tmp_path / name) for name in ("rates.csv", "out.jsonl", "in.jsonl"))
    load_text(tmp_path, "time,acme,r\n0,7,4")
    options = [output, "--rates", rates, "--availability", "0.95"]
    assert CliRunner().invoke(command, [*options, "--network", "demo", "--count", "20"]).exit_code == 0
    statistical = [request for request in load_trace(output) if request.usage_mbps]
    assert {(request.tenant, request.availability) for request in statistical} == {("acme", 0.95), ("r", 0.95)}
    assert all(set(request.usage_mbps) == {request.bandwidth_mbps} for request in statistical)
    write_trace([build_request()], source)
    assert '"cpu":[]' in (tmp_path / "in.jsonl").read_text()
    assert CliRunner().invoke(command, [*options, "--requests", source]).exit_code == 0
    assert load_trace(output) == [build_request(availability=0.95, usage_mbps=[4] * 4)]
    assert "--seed applies" in CliRunner().invoke(command, [*options, "--requests", source, "--seed", "1"]).output


@pytest.mark.parametrize("suffix", ["csv", "tsv", "yaml", "jsonl"])
def test_every_request_field_survives_a_round_trip(tmp_path, suffix):
    requests = [
        build_request(usage_mbps=[1, 2.5, 3, 4], tenant="=acme", max_loss=1e-5, reverse_bandwidth_mbps=2.5),
        build_request(id="b", via=["t1", "t2"], avoid="t3", disjoint_from="r", start_at=90, functions=["firewall"]),
        build_request(id="c", source={"node": "a1", "port": 3, "vlan": 9}, destination="[odd"),
        build_request(id="d", match={"source_prefix": "10.1.0.0/16"}),
    ]
    write_trace(requests, tmp_path / f"trace.{suffix}")
    assert load_trace(tmp_path / f"trace.{suffix}") == requests


def test_a_table_takes_percentages_and_single_names(tmp_path):
    (tmp_path / "trace.csv").write_text(
        "type;source;destination;bandwidth_mbps;availability;max_loss;functions;via;start_at\n"
        "embb;a1;a2;10;99,9%;0,001;firewall;t1;90\n"
    )
    fields = {"availability": 0.999, "max_loss": 0.001, "functions": ["firewall"], "via": ["t1"], "start_at": 90}
    assert load_trace(tmp_path / "trace.csv") == [SliceRequest.parse(CONNECTION | fields)]
