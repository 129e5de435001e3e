import math
import random

import pytest

from ryu_dcbns.slicing.timeline import Load, Timeline

COLUMN_COUNT = 5


@pytest.mark.parametrize("seed", range(3))
def test_peaks_equal_those_of_a_direct_sum(monkeypatch, seed):
    monkeypatch.setattr("ryu_dcbns.slicing.timeline._MAX_BLOCK_STEPS", 2)
    rng, timeline, loads = random.Random(seed), Timeline(), {}

    def draw_window():
        start = rng.choice([-math.inf, *range(40)])
        return start, max(start, 0) + rng.choice([1, 2, 5, 20, math.inf])

    for step in range(200):
        for holder in rng.sample(range(60), rng.choice([1, 1, 15])):
            amounts = {column: rng.randint(1, 9) / 10 for column in rng.sample(range(COLUMN_COUNT), 2)}
            loads[holder] = (Load(*draw_window(), amounts),) if rng.random() < (0.7 if step % 50 < 35 else 0.05) else ()
            timeline.set_loads(holder, loads[holder])
        start, end = draw_window()
        present = [load for each in loads.values() for load in each]
        instants = [start, *(load.start for load in present if start < load.start < end)]
        expected = [
            max(sum(each.amounts.get(column, 0) for each in present if each.start <= at < each.end) for at in instants)
            for column in range(COLUMN_COUNT)
        ]
        assert timeline.get_peaks(start, end, COLUMN_COUNT).tolist() == pytest.approx(expected)
