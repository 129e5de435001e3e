"""Checkpoints what the policy or the usage forecaster has learned to the store, and trains it in a child process.

A thread is unsuitable: under eventlet it is a greenlet, and a native thread would share the GIL.
Arrays are serialized as `.npz` without pickle, so loading them cannot run code.
"""

import ctypes
import io
import logging
import os
import subprocess
import sys
import zipfile

import eventlet
import numpy as np

from ryu_dcbns.agent.bandit import Arrays
from ryu_dcbns.agent.engine import Engine
from ryu_dcbns.agent.usage_forecaster import UsageForecaster
from ryu_dcbns.controller.store.base import Store
from ryu_dcbns.model.errors import InvalidInputError, UnavailableError

log = logging.getLogger(__name__)
CHECKPOINT_INTERVAL_S = 5.0
# Importing PyTorch takes seconds of CPU time, so training jobs are rate-limited.
TRAINING_INTERVAL_S = 60.0
TRAINING_TIMEOUT_S = 600
# The forecaster's key in the store, where a policy's is its name.
USAGE_FORECAST_KEY = "usage forecast"

# Each checkpoint allocates a few large buffers, which glibc would not return to the kernel.
_trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", lambda pad: 0)


def encode_arrays(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def decode_arrays(data: bytes) -> Arrays:
    return dict(np.load(io.BytesIO(data), allow_pickle=False))


class TrainingScheduler:
    def __init__(self, learner: Engine | UsageForecaster, key: str, store: Store, now: float) -> None:
        self._learner, self._key, self._store = learner, key, store
        self._saved_arrays = store.load_learning(key)
        self._next_checkpoint_at, self._next_training_at = now + CHECKPOINT_INTERVAL_S, now + TRAINING_INTERVAL_S
        self._child: subprocess.Popen[bytes] | None = None
        if self._saved_arrays:
            try:
                learner.restore_state(decode_arrays(self._saved_arrays))
            except (InvalidInputError, ValueError, EOFError, zipfile.BadZipFile) as error:
                # Start anyway, so that the slices are restored, and keep the unreadable arrays under another key.
                store.write_learning(f"{key} (unreadable at {now:.0f})", self._saved_arrays)
                log.error("The stored learning of %s cannot be used, and was set aside: %s", key, error)

    def run_due_tasks(self, now: float) -> None:
        if now >= self._next_checkpoint_at:
            self._next_checkpoint_at = now + CHECKPOINT_INTERVAL_S
            self.save_checkpoint()
            _trim_heap(0)
        if (
            now >= self._next_training_at
            and self._child is None
            and (job := self._learner.create_training_job()) is not None
        ):
            self._next_training_at = now + TRAINING_INTERVAL_S
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, self._key],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            eventlet.spawn_n(self._run_training_job, self._child, job)

    def save_checkpoint(self) -> None:
        if (state := self._learner.export_state()) and (arrays := encode_arrays(state)) != self._saved_arrays:
            try:
                self._store.write_learning(self._key, arrays)
                self._saved_arrays = arrays
            except UnavailableError as error:
                log.warning("The agent's learning is not saved yet: %s", error)

    def stop(self) -> None:
        if self._child:
            self._child.kill()
        self.save_checkpoint()

    def _run_training_job(self, child: subprocess.Popen[bytes], job: Arrays) -> None:
        try:
            result, _ = child.communicate(encode_arrays(job), timeout=TRAINING_TIMEOUT_S)
            if child.returncode:
                log.warning("Training ended with status %d; the agent keeps its weights", child.returncode)
            else:
                self._learner.apply_training_result(decode_arrays(result))
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
        finally:
            self._child = None


if __name__ == "__main__":
    os.nice(19)
    from ryu_dcbns.agent.training import train_model
    from ryu_dcbns.agent.usage_training import train_usage_model

    train = train_usage_model if sys.argv[1] == USAGE_FORECAST_KEY else train_model
    sys.stdout.buffer.write(encode_arrays(train(decode_arrays(sys.stdin.buffer.read()))))
