"""Sends many paced UDP streams from one thread, which costs far less than two iperf3 processes each."""

import contextlib
import heapq
import itertools
import resource
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple, Self

from mininet_topos.running import RunningLab
from mininet_topos.traffic import DATAGRAM_BYTES, FRAME_BYTES

# A slow stream uses short frames, so that a short-lived one still has enough frames to measure.
MIN_FRAMES_PER_S = 10
# The maximum wait for a stream's last frame.
DRAIN_TIMEOUT_S = 0.05
_HEADER_BYTES = FRAME_BYTES - DATAGRAM_BYTES
_MIN_FRAME_BYTES = 64
_POLL_INTERVAL_S = 0.005


class RateStep(NamedTuple):
    """A stream's rate from `time` on the monotonic clock."""

    time: float
    mbps: float


class Stream:
    """Rates count whole frames, as a meter does. It sends at `mbps` until the first of `steps`, which are in order."""

    def __init__(
        self,
        sender: socket.socket,
        receiver: socket.socket,
        mbps: float,
        stop_time: float,
        steps: Iterable[RateStep],
        max_frame_bytes: int,
    ) -> None:
        self.sender, self.receiver, self.stop_time = sender, receiver, stop_time
        self.frame_bytes = int(min(max(mbps * 1e6 / 8 / MIN_FRAMES_PER_S, _MIN_FRAME_BYTES), max_frame_bytes))
        self.sent_count = self.received_count = 0
        self.start_time = self.last_send_time = self.next_send_time = time.monotonic()
        self._mbps, self._steps = mbps, deque(steps)

    @property
    def offered_mbps(self) -> float | None:
        """None if no frame was sent."""
        if not self.sent_count:
            return None
        seconds = max(self.last_send_time, self.next_send_time) - self.start_time
        return self.sent_count * self.frame_bytes * 8e-6 / seconds

    @property
    def delivered_mbps(self) -> float | None:
        return self.offered_mbps and self.offered_mbps * self.received_count / self.sent_count

    def schedule_next_frame(self) -> None:
        """Advance `next_send_time` by the time in which the rate, over any steps, adds up to one frame."""
        now, megabits = self.next_send_time, self.frame_bytes * 8e-6
        while self._steps and (step_megabits := max(self._steps[0].time - now, 0) * self._mbps) < megabits:
            step_time, self._mbps = self._steps.popleft()
            now, megabits = max(now, step_time), megabits - step_megabits
        self.next_send_time = now + megabits / self._mbps if self._mbps else max(now, self.stop_time)

    def send_frame(self) -> None:
        self.sent_count, self.last_send_time = self.sent_count + 1, time.monotonic()
        with contextlib.suppress(OSError):  # It counts as lost.
            self.sender.send(bytes(self.frame_bytes - _HEADER_BYTES))

    def receive_frames(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while self.receiver.recv(1):
                self.received_count += 1


class StreamScheduler:
    def __init__(self, lab: RunningLab) -> None:
        self._lab = lab
        self._send_queue: list[tuple[float, int, Stream]] = []
        self._sequence = itertools.count()
        self._receivers = selectors.EpollSelector()
        self._lock, self._stop_event = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        # Two descriptors per stream.
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_event.set()
        self._thread.join()
        for key in list(self._receivers.get_map().values()):
            self.stop(key.data)
        self._receivers.close()

    def start(
        self,
        source: str,
        destination: str,
        address: str,
        mbps: float,
        stop_time: float,
        *,
        steps: Iterable[RateStep] = (),
        max_frame_bytes: int = FRAME_BYTES,
        dscp: int = 0,
    ) -> Stream:
        """Send from host `source` to host `destination` at `address` until `stop_time` on the monotonic clock."""
        sender, receiver = self._lab.create_udp_socket(source), self._lab.create_udp_socket(destination)
        # Every address of the host's own namespace, since `address` may be translated, or be behind the host.
        receiver.bind(("", 0))
        sender.connect((address, receiver.getsockname()[1]))
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, dscp << 2)
        sender.setblocking(False)
        receiver.setblocking(False)
        stream = Stream(sender, receiver, mbps, stop_time, steps, max_frame_bytes)
        with self._lock:
            self._receivers.register(receiver, selectors.EVENT_READ, stream)
            heapq.heappush(self._send_queue, (stream.start_time, next(self._sequence), stream))
        return stream

    def stop(self, stream: Stream) -> None:
        """Stop sending, wait for frames in flight, and close the sockets."""
        with self._lock:
            stream.stop_time = 0
        while stream.received_count < stream.sent_count and time.monotonic() < stream.last_send_time + DRAIN_TIMEOUT_S:
            time.sleep(_POLL_INTERVAL_S)
        with self._lock:
            stream.receive_frames()
            self._receivers.unregister(stream.receiver)
            stream.receiver.close()
            stream.sender.close()

    def _run_loop(self) -> None:
        wait_s = 0.0
        while not self._stop_event.wait(wait_s):
            with self._lock:
                now = time.monotonic()
                while self._send_queue and self._send_queue[0][0] <= now:
                    _, sequence, stream = heapq.heappop(self._send_queue)
                    if now < stream.stop_time:
                        stream.send_frame()
                        stream.schedule_next_frame()
                        heapq.heappush(self._send_queue, (stream.next_send_time, sequence, stream))
                for key, _ in self._receivers.select(0):
                    key.data.receive_frames()
                wait_s = min(self._send_queue[0][0] - now, _POLL_INTERVAL_S) if self._send_queue else _POLL_INTERVAL_S
