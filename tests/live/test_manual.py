"""Runs the code examples of README.md, docs/api.md and docs/cli.md verbatim."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from ryu_dcbns.settings import Settings

pytestmark = pytest.mark.lab
ROOT = Path(__file__).parents[2]


def extract_code_blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL))


def run_command(lab, *command):
    result = subprocess.run(command, env=lab.build_environment(), capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_readme_slice_replies_to_ping(lab):
    # The README pings the first address that a newly started controller allocates.
    lab.controller.restart()
    lab.wait_ready()
    script = "\n".join(line for line in extract_code_blocks("README.md", "sh").splitlines() if line.startswith("dcbns"))
    assert "3 received" in run_command(lab, "sh", "-ec", script)


def test_cli_examples_run(lab):
    assert run_command(lab, "sh", "-ec", extract_code_blocks("docs/cli.md", "sh")).endswith("Deleted robot\n")


def test_api_examples_run(lab):
    script = extract_code_blocks("docs/api.md", "sh").replace("localhost:8180", f"--noproxy '*' --fail {lab.api_url}")
    rates = re.findall(r'"bandwidth_mbps":(\d+)', run_command(lab, "sh", "-ec", script))
    # The multipoint slice states its rate once, and again for each of its three sites.
    assert rates == ["10", "20", "2", "2", "2", "2"]
    assert "['a2'" in run_command(lab, sys.executable, "-c", extract_code_blocks("docs/api.md", "python"))


def test_every_setting_is_documented():
    page = (ROOT / "docs/cli.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in page] == []
