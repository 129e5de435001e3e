import pytest
from click.testing import CliRunner

from ryu_dcbns.cli.demo import command
from ryu_dcbns.emulation import demo_5g
from ryu_dcbns.emulation.demo import Demo
from ryu_dcbns.model.errors import DcbnsError

pytestmark = [pytest.mark.lab, pytest.mark.usefixtures("root")]


def test_the_demo_passes_every_check(dcbns):
    output = dcbns("demo")
    for part in ("20 switches", "the agent's choice", "SLA", "Rejected: ", "Flood", "Cut link", "silently drop"):
        assert part in output
    assert "All checks passed" in output


def test_an_sla_violation_fails_the_demo(monkeypatch):
    def measure_behind_a_slow_link(demo):
        demo.create_slices()
        for link in ("a2-t2", "a2-t3"):
            demo._lab.set_delay(link, 20)
        demo.measure_slices()

    monkeypatch.setattr(Demo, "run", measure_behind_a_slow_link)
    result = CliRunner().invoke(command)
    assert "VIOLATED" in result.output
    assert isinstance(result.exception, DcbnsError)
    assert "robot" in str(result.exception)


def test_the_5g_demo_passes_every_check_and_saves_its_picture(monkeypatch, tmp_path):
    monkeypatch.setattr(demo_5g, "DURATION_S", 1.5)
    monkeypatch.setattr(demo_5g, "FLOOD_INTERVAL_S", (0.25, 1.25))
    result = CliRunner().invoke(command, ["--scenario", "5g", "--output", str(tmp_path / "lecture.svg")])
    assert result.exit_code == 0, (result.output, result.exception)
    assert "GTP-U packets of video" in result.output
    picture = (tmp_path / "lecture.svg").read_text()
    assert "Without slices" in picture
    assert "With slices" in picture
