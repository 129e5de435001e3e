"""The systemd unit, and reloading the network file."""

import subprocess
import sys
from pathlib import Path

from ryu_dcbns.controller.reload import reload_files
from ryu_dcbns.formats import write_network
from ryu_dcbns.settings import Settings
from tests.support.harness import build_network
from tests.support.invariants import check_invariants

UNIT_PATH = Path(__file__).parents[2] / "examples/dcbns.service"


def test_systemd_accepts_the_unit_without_a_warning(tmp_path):
    path = tmp_path / UNIT_PATH.name
    path.write_text(UNIT_PATH.read_text().replace("/opt/ryu_dcbns/.venv/bin", str(Path(sys.executable).parent)))
    result = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_network_file_is_reloaded_unless_it_is_invalid(make_harness, tmp_path):
    harness, path = make_harness("a-c a-b b-c", hosts="ac", policy="shortest"), tmp_path / "network.json"
    harness.controller.settings = Settings(network=str(path))
    slice_ = harness.create_slice("ha", "hc", 30)
    path.write_text('{"nodes": [')
    harness.run_to_completion(reload_files, harness.controller)
    assert "not valid JSON" in harness.get_events("reload_failed")[0].message
    assert harness.get_free_mbps("a-c") == 70
    harness.physical_network = build_network("a-c:20 a-b b-c", hosts="ac")
    write_network(harness.physical_network, path)
    harness.run_to_completion(reload_files, harness.controller)
    harness.advance_clock(1)
    assert harness.get_slice(slice_).placement.route == ("a", "b", "c")
    assert harness.get_free_mbps("a-c") == 20
    assert harness.send_through_slice(slice_)
    check_invariants(harness)
