"""Queues label allocations while a link's VLAN tags are exhausted.

A make-before-break move holds the tags of two routes until the old one has drained, so the shortage is temporary.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from eventlet.event import Event

from ryu_dcbns.model.connection import Connection
from ryu_dcbns.model.decision import AdmissionRejectedError, Rejection
from ryu_dcbns.openflow.timers import Timers

# Longer than a move can hold both routes: two barrier timeouts, the removal timeout and the drain delay.
STALL_TIMEOUT_S = 12.0

type Allocate = Callable[[], list[Connection]]


class TagsExhaustedError(Exception):
    def __init__(self, link: str) -> None:
        super().__init__(f"the tags of link {link} are all in use")
        self.link = link


@dataclass(slots=True)
class _LinkQueue:
    last_release_at: float
    waiters: deque[tuple[Allocate, Event]] = field(default_factory=deque)


class TagQueue:
    def __init__(self, timers: Timers) -> None:
        self._timers = timers
        self._queue_by_link: dict[str, _LinkQueue] = {}

    @property
    def has_waiters(self) -> bool:
        return bool(self._queue_by_link)

    def wait_for_allocation(self, allocate: Allocate) -> list[Connection]:
        """Call `allocate`, and retry it in FIFO order as tags are released if it raises `TagsExhaustedError`."""
        try:
            return allocate()
        except TagsExhaustedError as error:
            self._enqueue_waiter(error.link, allocate, result := Event())
        return result.wait()

    def handle_release(self, link: str) -> None:
        """Give the released tags of `link` to its waiters."""
        if (queue := self._queue_by_link.get(link)) is None:
            return
        queue.last_release_at = self._timers.now()
        while queue.waiters:
            allocate, result = queue.waiters[0]
            try:
                result.send(allocate())
            except TagsExhaustedError as error:
                if error.link == link:
                    return
                self._enqueue_waiter(error.link, allocate, result)
            except Exception as error:
                result.send_exception(error)
            queue.waiters.popleft()
        del self._queue_by_link[link]

    def _enqueue_waiter(self, link: str, allocate: Allocate, result: Event) -> None:
        if link not in self._queue_by_link:
            self._queue_by_link[link] = _LinkQueue(self._timers.now())
            self._check_stall(link, self._queue_by_link[link])
        self._queue_by_link[link].waiters.append((allocate, result))

    def _check_stall(self, link: str, queue: _LinkQueue) -> None:
        if self._queue_by_link.get(link) is not queue:
            return
        if (remaining_s := queue.last_release_at + STALL_TIMEOUT_S - self._timers.now()) > 0:
            self._timers.schedule(remaining_s + 1e-3, partial(self._check_stall, link, queue))
            return
        del self._queue_by_link[link]
        rejection = Rejection(reason=str(TagsExhaustedError(link)), constraint="route")
        for _, result in queue.waiters:
            result.send_exception(AdmissionRejectedError(rejection))
