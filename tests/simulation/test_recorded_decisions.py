"""Regression test: fixed seeds give the recorded decisions. A deliberate change to placement updates the record."""

import hashlib
import json
from pathlib import Path

import pytest

from ryu_dcbns.formats.generators import generate_workload
from ryu_dcbns.simulation.simulator import simulate

RECORDED = json.loads(Path(__file__).with_name("recorded_decisions.json").read_text())
# Node count, request count and load.
WORKLOADS = {"mixed": (40, 250, 2.0), "paper": (60, 80, 1.0), "backbone": (50, 250, 1.5), "waxman": (40, 200, 1.5)}


@pytest.mark.parametrize("name", RECORDED)
def test_decisions_match_the_record(name):
    kind, policy = name.split()
    policy = "dcb:setting=balanced" if policy == "dcb" else policy
    records = simulate(*generate_workload(kind, *WORKLOADS[kind], 11), policy, 3).records
    decisions = [
        [each.id, each.placement and [each.placement.route, each.placement.function_nodes]] for each in records
    ]
    digest = hashlib.sha256(json.dumps(decisions).encode()).hexdigest()[:16]
    assert {"accepted": sum(each.accepted for each in records), "sha256": digest} == RECORDED[name]
