"""Every store that a release wrote must open whole. A new format adds a file to `stored/`; none is ever rewritten."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from ryu_dcbns.controller.store.integrity import FORMAT_VERSION
from ryu_dcbns.controller.store.schema import encode_slice
from ryu_dcbns.controller.store.sqlite import SqliteStore
from ryu_dcbns.controller.training import decode_arrays
from ryu_dcbns.model.errors import UnavailableError
from tests.support.invariants import check_invariants
from tests.support.site_networks import build_site_network

STORED = Path(__file__).parent / "stored"


def run_query(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def copy_store(version, directory):
    for path in directory.iterdir():
        path.unlink()
    return shutil.copy(STORED / f"format-{version}.sqlite", directory / "slices.sqlite")


def render_format_1(slice_):
    placement, allocation = slice_.placement, slice_.allocation and slice_.allocation[0]
    record = {
        **{
            name: getattr(slice_, name)
            for name in ("id", "address", "created_at", "rtt_ms", "state", "reason", "moves")
        },
        "request": slice_.request.model_dump(mode="json"),
        "source": slice_.source[:-1],
        "far_end": slice_.destination[:-1],
        "placement": placement and {name: getattr(placement, name) for name in placement.__slots__},
        "wiring": allocation
        and {
            "number": allocation.number,
            "source_meter": allocation.meter_ids[0],
            "far_meter": allocation.meter_ids[1],
            "legs": allocation.segments,
        },
    }
    return json.loads(json.dumps(record))


def contains_fields(document, stored):
    """Later releases may add fields, but not change or drop one."""
    if isinstance(stored, dict):
        return all(contains_fields(document[field], value) for field, value in stored.items())
    return document == stored


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_released_format_restores_all_slices_and_learning(make_harness, tmp_path_factory, version):
    """The files of all formats hold the same slices and learning."""
    reference = copy_store(1, tmp_path_factory.mktemp("reference"))
    expected = {name: json.loads(body) for name, body in run_query(reference, "SELECT id, body FROM slices")}
    expected_arrays = decode_arrays(run_query(reference, "SELECT arrays FROM learning")[0][0])
    assert sorted(expected) == ["control", "sensors", "stranded", "video"]

    harness = make_harness("a-b b-c a-d d-c c-e", hosts="ace", servers="b", policy="dcb")
    harness.crash()
    harness.links["c-e"].set_state(False)
    copy_store(version, harness.directory)
    harness.start(connect=False)
    arrays, slices = harness.controller.engine.export_state(), harness.slices
    assert all(np.array_equal(arrays[name], array) for name, array in expected_arrays.items())
    assert all(contains_fields(render_format_1(slices[name]), record) for name, record in expected.items())

    for name in harness.switches:
        harness.connect(name)
    harness.advance_clock(15)
    assert {name for name, item in slices.items() if harness.send_through_slice(item)} == {
        "control",
        "sensors",
        "video",
    }
    check_invariants(harness)
    harness.crash()
    assert run_query(harness.store.path, "PRAGMA user_version") == [(FORMAT_VERSION,)]


def test_format_3_restores_trees_graphs_vlans_functions_and_bookings(make_harness, monkeypatch):
    harness = make_harness(build_site_network("a-b b-c c-d d-a a-e e-c", "aaabc", servers="d"))
    harness.replace_function_daemon(monkeypatch)
    harness.crash()
    stored = dict(run_query(copy_store("3-connections", harness.directory), "SELECT id, body FROM slices"))
    harness.start()
    slices = harness.slices
    assert sorted(slices) == ["booking", "graph", "prefix", "sites", "spokes", "vlan"]
    assert all(contains_fields(json.loads(encode_slice(slices[key])), json.loads(body)) for key, body in stored.items())

    harness.controller.functions._start_instances(slices["graph"].function_instances.values())
    harness.advance_clock(15)
    assert {key: (each.state, each.allocation) for key, each in harness.slices.items()} == {
        key: ("scheduled" if key == "booking" else "active", each.allocation) for key, each in slices.items()
    }
    check_invariants(harness)


def test_a_migration_that_fails_half_way_changes_nothing(tmp_path):
    path = copy_store(1, tmp_path)
    run_query(
        path, "CREATE TRIGGER fail BEFORE UPDATE ON slices WHEN old.id = 'stranded' BEGIN SELECT raise(FAIL, 'no'); END"
    )
    before = run_query(path, "SELECT * FROM slices")
    with pytest.raises(UnavailableError):
        SqliteStore(tmp_path)
    assert (run_query(path, "PRAGMA user_version"), run_query(path, "SELECT * FROM slices")) == ([(1,)], before)
