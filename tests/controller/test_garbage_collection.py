import gc
import weakref

import pytest

from ryu_dcbns.controller.garbage_collection import (
    BUSY_THRESHOLD,
    IDLE_THRESHOLD,
    MIN_IDLE_CALL_COUNT,
    CollectionScheduler,
)


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def scheduler():
    thresholds = gc.get_threshold()
    yield CollectionScheduler()
    gc.unfreeze()
    gc.set_threshold(*thresholds)


def test_a_cycle_is_collected_once_allocation_pauses(scheduler):
    cycle, live_objects = weakref.ref(Cycle()), [[] for _ in range(2 * IDLE_THRESHOLD)]
    for _ in range(MIN_IDLE_CALL_COUNT):
        scheduler.run_due_collection()
    assert cycle() is not None
    scheduler.run_due_collection()
    assert cycle() is None
    assert len(live_objects) < BUSY_THRESHOLD


def test_a_cycle_is_collected_during_a_long_burst(scheduler):
    cycle, live_objects = weakref.ref(Cycle()), []
    while cycle() is not None and len(live_objects) < 2 * BUSY_THRESHOLD:
        live_objects += [[] for _ in range(1000)]
        scheduler.run_due_collection()
    assert IDLE_THRESHOLD < len(live_objects) <= BUSY_THRESHOLD + 2000
