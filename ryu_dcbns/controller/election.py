"""A controller's part in the election: it follows the store as a standby, takes over, and renews its lease."""

import logging
import math
import time
from collections.abc import Callable
from typing import Literal

import eventlet
from eventlet.event import Event

from ryu_dcbns.controller.mirror import SliceMirror
from ryu_dcbns.model.errors import UnavailableError
lazy from ryu_dcbns.controller.store.postgres import PostgresStore

log = logging.getLogger(__name__)
POLL_INTERVAL_S, RECONNECT_INTERVAL_S = 0.01, 0.25
RENEWALS_PER_LEASE = 10
# After reading the store, a standby pauses for this multiple of the time that it took.
FOLLOW_PAUSE_FACTOR = 4
TRANSITION_TIMEOUT_S = 10.0


class Election:
    """`take_over` receives the generation, and returns once requests can be served. `write_pending` runs on the leader.

    `on_deposed` receives the reason. A deposed controller's state is out of date, so it never leads again.
    """

    def __init__(
        self,
        store: PostgresStore,
        mirror: SliceMirror,
        own_url: str,
        lease_s: float,
        *,
        take_over: Callable[[int], None],
        write_pending: Callable[[], None],
        on_deposed: Callable[[str], None],
    ) -> None:
        self._store, self._mirror, self._own_url, self._lease_s = store, mirror, own_url, lease_s
        self._take_over, self._write_pending, self._on_deposed = take_over, write_pending, on_deposed
        self.role: Literal["standby", "leader", "deposed"] = "standby"
        self.leader_url: str | None = None
        # Why no change can be made now, by this controller or through it.
        self.problem: str | None = f"the store {store.name} is not connected yet"
        # Requests wait for this: at the start, until the role is known, and during a takeover.
        self._transition: Event | None = Event()
        self._commit_count = -1
        self._contend_at = self._follow_at = self._renew_at = self._checked_at = -math.inf

    @property
    def may_act(self) -> bool:
        """Whether it leads, and within the lease has either confirmed that or found the database down.

        After a pause this is false until the database has been asked again.
        """
        return self.role == "leader" and time.monotonic() < self._checked_at + self._lease_s

    @property
    def is_following(self) -> bool:
        return self.role == "standby" and self.problem is None and self._commit_count >= 0

    def run_forever(self) -> None:
        while self.role != "deposed":
            try:
                if not self._store.is_connected:
                    self._reconnect()
                (self._run_leader_step if self.role == "leader" else self._run_standby_step)()
            except UnavailableError as error:
                self._handle_store_error(str(error))
            except Exception as error:
                log.exception("The election failed")
                self.step_down(repr(error))
            if transition := self._transition:
                self._transition = None
                transition.send()
            eventlet.sleep(POLL_INTERVAL_S)

    def wait_for_transition(self) -> None:
        if self._transition:
            self._transition.wait(TRANSITION_TIMEOUT_S)

    def step_down(self, reason: str) -> None:
        if self.role != "deposed":
            self.role, self.leader_url, self.problem = "deposed", None, f"this controller no longer leads: {reason}"
            self._on_deposed(reason)

    def _reconnect(self) -> None:
        self._renew_at = -math.inf
        try:
            self._store.connect()
        except UnavailableError:
            self._checked_at = time.monotonic()
            raise

    def _run_standby_step(self) -> None:
        record = self._store.poll_leader(try_lock=time.monotonic() >= self._contend_at)
        if record.has_lock:
            self._transition = self._transition or Event()
            self._become_leader()
            return
        # A restarted leader finds its own URL until the next election.
        self.leader_url = None if record.url == self._own_url else record.url
        self._set_problem(None if self.leader_url else "no controller leads yet")
        if record.commit_count != self._commit_count and (started_at := time.monotonic()) >= self._follow_at:
            self._mirror.follow_store()
            self._commit_count = record.commit_count
            self._follow_at = started_at + (1 + FOLLOW_PAUSE_FACTOR) * (time.monotonic() - started_at)

    def _become_leader(self) -> None:
        self._checked_at = started_at = time.monotonic()
        generation = self._store.start_generation(self._own_url)
        self._mirror.follow_store()
        try:
            self._take_over(generation)
        except UnavailableError as error:
            self.step_down(f"its takeover failed: {error}")
        if self.role == "standby":
            self.role, self.leader_url, self.problem = "leader", self._own_url, None
            log.info("The takeover took %.3f s", time.monotonic() - started_at)

    def _run_leader_step(self) -> None:
        if (now := time.monotonic()) >= self._renew_at:
            record = self._store.poll_leader(try_lock=True)
            if record.generation != self._store.generation:
                self.step_down(f"the controller at {record.url} was elected")
                return
            if not record.has_lock:
                self._set_problem("another session holds the leader's lock")
                return
            self._set_problem(None)
            self._checked_at, self._renew_at = now, now + self._lease_s / RENEWALS_PER_LEASE
        self._write_pending()

    def _handle_store_error(self, message: str) -> None:
        if self.role == "deposed":
            return
        # Closing releases the lock, which a standby that cannot read the slices must not hold.
        self._store.close()
        self._set_problem(message)
        eventlet.sleep(RECONNECT_INTERVAL_S)
        # After an outage the leader reconnects first, since it may have moves to store.
        self._contend_at = time.monotonic() + self._lease_s

    def _set_problem(self, problem: str | None) -> None:
        if problem != self.problem and self.role != "deposed":
            self.problem = problem
            log.log(logging.WARNING if problem else logging.INFO, "%s", problem or f"The leader is {self.leader_url}")
