"""`dcbns slice`, calling the WSGI application in-process."""

import json

import pytest

from ryu_dcbns.cli.slice import create_slice, update_slice
from ryu_dcbns.model.classifier import TrafficMatch
from ryu_dcbns.model.request import SliceChange, SliceRequest

CREATE = "slice create --type embb --source ha --destination hc --bandwidth 5"


def list_requests(api):
    slices = api.get("/v1/slices").json["slices"]
    return [{name: value for name, value in slice_.items() if name in SliceRequest.model_fields} for slice_ in slices]


def test_list_and_show_distinguish_slices_by_match(run_cli):
    run_cli(f"{CREATE} --id gtp --protocol udp --destination-port 2152")
    run_cli(f"{CREATE} --id web --protocol tcp --dscp 0")
    _, first_row, second_row = run_cli("slice list").stdout.splitlines()
    assert "protocol=udp,destination_port=2152" in first_row
    assert "protocol=tcp,dscp=0" in second_row
    assert "protocol=udp,destination_port=2152" in run_cli("slice show gtp").stdout


@pytest.mark.parametrize("options", ["--protocol udp --source-port 9 --protected --lifetime 500", "--id b --cpu 1,2"])
def test_show_json_is_accepted_by_create(run_cli, api, tmp_path, options):
    slice_id = json.loads(run_cli(f"{CREATE} {options} --json").stdout)["id"]
    run_cli(f"slice update {slice_id} --bandwidth 7")
    expected = list_requests(api)
    (tmp_path / "slice.json").write_text(run_cli(f"slice show {slice_id} --json").stdout)
    # The first call is an idempotent repeat; the second recreates the slice.
    for _ in range(2):
        result = run_cli("slice create --file slice.json")
        assert result.exit_code == 0, result.output
        assert list_requests(api) == expected
        run_cli(f"slice delete {slice_id}")


def test_list_json_is_accepted_by_create(run_cli, api, tmp_path):
    run_cli(f"{CREATE} --id one --dscp 1")
    run_cli("slice create --type mmtc --source ha --id two")
    expected = list_requests(api)
    (tmp_path / "slices.json").write_text(run_cli("slice list --json").stdout)
    run_cli("slice delete one two")
    assert run_cli("slice create --file slices.json").exit_code == 0
    assert list_requests(api) == expected
    assert len(expected) == 2


def test_misspelled_field_in_dry_run_output_is_rejected(run_cli, tmp_path):
    document = json.loads(run_cli(f"{CREATE} --dry-run --json").stdout)
    (tmp_path / "slice.json").write_text(json.dumps(document | {"max_rt_ms": 5}))
    assert "did you mean 'max_rtt_ms'" in run_cli("slice create --file slice.json").output
    (tmp_path / "slice.json").write_text(json.dumps(document))
    assert run_cli("slice create --file slice.json").exit_code == 0


def test_create_does_not_warn_of_configured_capacities(run_cli):
    result = run_cli(f"{CREATE} --cpu 1 --max-rtt 50")
    assert (result.exit_code, result.stderr) == (0, "")


class TestWithoutNetworkFile:
    @pytest.fixture
    def harness(self, make_harness):
        return make_harness("a-b b-c c-d", hosts="ac", use_network_file=False)

    @pytest.fixture
    def run_create(self, harness, run_cli):
        source, destination = (harness.hosts[name].ip for name in ("ha", "hc"))
        return lambda options: run_cli(
            f"slice create --type embb --source {source} --destination {destination} {options}"
        )

    def test_create_names_the_assumed_capacities_on_the_route(self, run_create, api):
        result = run_create("--bandwidth 5 --json")
        route_links = json.loads(result.stdout)["route_links"]
        [warning] = (line for line in result.stderr.splitlines() if "bandwidth_mbps is assumed" in line)
        link_ids = [edge["id"] for edge in api.get("/v1/network").json["edges"]]
        assert {link for link in link_ids if f"{link} (100)" in warning} == set(route_links) != set(link_ids)

    def test_rejection_names_the_assumed_capacity(self, run_create):
        result = run_create("--bandwidth 500")
        assert result.exit_code == 1
        assert "bandwidth_mbps is assumed" in result.stderr


def test_repeatable_options_and_plain_flags_may_repeat(run_cli):
    assert json.loads(run_cli(f"{CREATE} --cpu 1 --cpu 2 --json --json").stdout)["cpu"] == [1, 2]


def list_rows(output):
    return {" ".join(line.split()) for line in output.splitlines()}


def test_options_spell_every_field_of_a_request():
    options = {option.name for option in create_slice.params}
    fields = {*SliceRequest.model_fields, *TrafficMatch.model_fields}
    # A graph is given in --file, and the last two are fields of traces.
    assert fields - options == {"match", "nodes", "links", "arrival_s", "usage_mbps"}
    assert set(SliceChange.model_fields) - {option.name for option in update_slice.params} == {"nodes", "links"}


def test_bounds_and_constraints_are_shown_and_can_be_unset(run_cli, api):
    options = (
        "--reverse-bandwidth 2 --max-loss 0.1% --availability 0.999 --via d --avoid a-b --source-prefix 10.45.0.0/16"
    )
    assert list_rows(run_cli(f"{CREATE} --id x {options}").stdout) >= {
        *("bandwidth 5 Mbit/s forward, 2 reverse", "max loss 0.1%", "availability 99.9%", "route a > d > c"),
        *("via d", "avoid a-b", "match source_prefix=10.45.0.0/16"),
    }
    assert run_cli("slice update x --unset via --unset max-loss --unset reverse-bandwidth").exit_code == 0
    assert api.get("/v1/slices/x").json.keys().isdisjoint({"via", "max_loss", "reverse_bandwidth_mbps"})
    assert run_cli("slice update x --via b --unset via").exit_code == 2


def test_vlan_endpoints_are_read_and_shown_as_node_port_and_vlan(run_cli, api, harness):
    source, destination = (f"{node}:{harness.hosts[f'h{node}'].port}.{vlan}" for node, vlan in (("a", 10), ("c", 20)))
    result = run_cli(f"slice create --type embb --source {source} --destination {destination} --id x")
    assert f"from {source} (VLAN)" in list_rows(result.stdout), result.output
    assert api.get("/v1/slices/x").json["destination"]["vlan"] == 20
    assert destination in run_cli("slice list").stdout


def test_a_multipoint_slice_is_shown_by_connection_and_recreated_from_its_json(run_cli, api, tmp_path):
    output = run_cli("slice create --type mmtc --endpoints sb,ha,hc --connectivity hub-and-spoke --id x").output
    assert {"from ha 10.0.0.1 - idle - -", "sb, ha, hc 1 500 b > a, b > c -"} <= list_rows(output), output
    assert "hub-and-spoke on 2 links" in run_cli("slice list").stdout
    assert run_cli("slice trace x").exit_code == 0
    expected = list_requests(api)
    (tmp_path / "x.json").write_text(run_cli("slice show x --json").stdout)
    run_cli("slice delete x")
    assert run_cli("slice create --file x.json").exit_code == 0
    assert list_requests(api) == expected


def test_a_booking_is_listed_with_its_local_start_time(run_cli):
    assert run_cli(f"{CREATE} --id x --start-at 2099-05-01T09:00 --lifetime 60").exit_code == 0
    assert "scheduled 2099-05-01 09:00:00" in " ".join(run_cli("slice list").stdout.split())
    assert run_cli(f"{CREATE} --start-at tomorrow").exit_code == 2


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("", "give --no-direct"),
        ("--no-direct --cpu 100,2", "it would fit with --cpu 10,2"),
        ("--no-direct --max-rtt 1", "it would fit with --max-rtt 4"),
        ("--no-direct --max-loss 2", "--max-loss: "),
        ("--source-prefix max_links", "--source-prefix: "),
    ],
)
def test_errors_name_options_instead_of_fields(run_cli, options, advice):
    run_cli(CREATE)
    result = run_cli(f"{CREATE} {options}")
    assert result.exit_code == 1
    assert advice in result.output
    assert "max_rtt_ms" not in result.output
