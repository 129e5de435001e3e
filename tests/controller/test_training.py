"""Checkpoints of the learned state, and training in a child process."""

from contextlib import closing

import eventlet
import numpy as np
from eventlet.green import subprocess as green_subprocess

from ryu_dcbns.agent.engine import Engine
from ryu_dcbns.controller.store.sqlite import SqliteStore
from ryu_dcbns.controller.training import TRAINING_INTERVAL_S, TrainingScheduler, encode_arrays


def test_learning_survives_a_restart(make_harness):
    harness = make_harness("a-b b-c a-c", hosts="ac", policy="dcb")
    for _ in range(5):
        harness.create_slice("ha", "hc", cpu=[1], direct=False, lifetime_s=1)
        harness.advance_clock(0.6)
    TrainingScheduler(harness.controller.engine, "dcb", harness.store, 0).save_checkpoint()
    new_engine = Engine("dcb")
    assert encode_arrays(new_engine.export_state()) != encode_arrays(harness.controller.engine.export_state())
    TrainingScheduler(new_engine, "dcb", harness.store, 0)
    assert encode_arrays(new_engine.export_state()) == encode_arrays(harness.controller.engine.export_state())


def test_stored_learning_cannot_run_code(tmp_path, caplog):
    class PicklePayload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.savez(tmp_path / "pickled.npz", weights=np.array([PicklePayload()], dtype=object))
    with closing(SqliteStore(tmp_path)) as store:
        store.write_learning("dcb", (tmp_path / "pickled.npz").read_bytes())
        TrainingScheduler(Engine("dcb"), "dcb", store, 0)
    assert not (tmp_path / "ran").exists()
    assert "was set aside" in caplog.text


def test_training_runs_in_a_child_while_requests_are_served(make_harness, monkeypatch):
    monkeypatch.setattr("ryu_dcbns.agent.dcb._RETRAIN_SAMPLE_COUNT", 5)
    monkeypatch.setattr("ryu_dcbns.controller.training.subprocess", green_subprocess)
    harness = make_harness("a-b b-c a-c", hosts="ac", policy="dcb")
    engine, applied_results = harness.controller.engine, []
    for _ in range(30):
        harness.create_slice("ha", "hc", 1, cpu=[1], direct=False, lifetime_s=1)
        harness.advance_clock(0.6)
    apply_result = engine.apply_training_result
    monkeypatch.setattr(engine, "apply_training_result", lambda result: applied_results.append(apply_result(result)))
    initial_state = encode_arrays(engine.export_state())
    TrainingScheduler(engine, "dcb", harness.store, 0).run_due_tasks(TRAINING_INTERVAL_S)
    assert harness.create_slice("ha", "hc").state == "active"
    assert not applied_results
    with eventlet.Timeout(120):
        while not applied_results:
            eventlet.sleep(0.1)
    assert encode_arrays(engine.export_state()) != initial_state
