import os

import pytest

from benchmarks.overbooked_link import AVAILABILITY, measure_overbooking
from benchmarks.scenarios import build_bottleneck_network
from mininet_topos.lab import Lab
from ryu_dcbns.client import Client

pytestmark = [pytest.mark.lab, pytest.mark.skipif(os.geteuid() != 0, reason="a lab needs root")]


def test_statistical_slices_overbook_a_link_and_never_hurt_a_hard_slice():
    with Lab(build_bottleneck_network()) as lab:
        lab.wait_ready()
        result = measure_overbooking(lab, Client(lab.api_url), seconds=5)
        assert "Traceback" not in lab.controller.read_log()
    assert result.booking_ratio >= 2, result
    assert result.min_achieved_availability >= AVAILABILITY, result
    assert (result.violated_share, result.hard_status) == (1, "met"), result
    assert result.hard_loss_percent <= 0.1, result
