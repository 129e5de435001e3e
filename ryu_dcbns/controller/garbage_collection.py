"""Runs the cycle collector between bursts of requests.

A slice keeps about 120 containers and makes no cycle. The interpreter's own schedule would traverse each of them twice
during the burst that creates it, which takes 8% of the controller's time.
"""

import gc

# Counts of containers allocated since the last collection, less those freed. Traversing 20,000 takes about 7 ms.
# A burst of 4,000 slices stays below the second, and is followed by a pause of up to 0.2 s.
IDLE_THRESHOLD, BUSY_THRESHOLD, AUTOMATIC_THRESHOLD = 20_000, 500_000, 600_000
# The controller is idle once it has allocated fewer containers than this before each of so many calls in a row.
MAX_IDLE_ALLOCATION_COUNT, MIN_IDLE_CALL_COUNT = 500, 5
COLLECTIONS_PER_FULL_COLLECTION = 2000


class CollectionScheduler:
    def __init__(self) -> None:
        # A full collection over the objects loaded so far would stall requests for about 0.1 s.
        gc.freeze()
        gc.set_threshold(AUTOMATIC_THRESHOLD, 1, COLLECTIONS_PER_FULL_COLLECTION)
        self._previous_count = self._idle_call_count = 0

    def run_due_collection(self) -> None:
        """Call many times a second. Survivors go directly to the oldest generation, so each is traversed once."""
        count, _, collection_count = gc.get_count()
        is_quiet, self._previous_count = count - self._previous_count < MAX_IDLE_ALLOCATION_COUNT, count
        self._idle_call_count = self._idle_call_count + 1 if is_quiet else 0
        is_idle = self._idle_call_count >= MIN_IDLE_CALL_COUNT
        if count >= (IDLE_THRESHOLD if is_idle else BUSY_THRESHOLD):
            gc.collect(2 if is_idle and collection_count >= COLLECTIONS_PER_FULL_COLLECTION else 1)
            self._previous_count = 0
