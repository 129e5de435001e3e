"""Sends and receives whole Ethernet frames, VLAN tags included, at a lab's hosts."""

import contextlib
import heapq
import socket
import struct
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mininet_topos.devices import enter_host
from mininet_topos.running import RunningLab

# Only frames that end with this are counted.
MARKER = b"test frame"
DRAIN_TIMEOUT_S = 0.15
# Linux constants that Python does not name.
SOL_PACKET, PACKET_AUXDATA, SO_RCVBUFFORCE, TP_STATUS_VLAN_VALID = 263, 8, 33, 0x10
AUXDATA = struct.Struct("=I12xHH")

type HostFrame = tuple[str, bytes]


class Flow(NamedTuple):
    host: str
    frame: bytes
    mbps: float


class FrameSockets:
    def __init__(self, lab: RunningLab, hosts: Iterable[str] | None = None) -> None:
        """Open a socket at each of `hosts`, or at every host."""
        self._sockets: dict[str, socket.socket] = {}
        for name in lab.plan.hosts if hosts is None else hosts:
            with enter_host(lab.sandbox, lab.get_host(name)):
                raw = self._sockets[name] = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
                raw.bind(("eth0", socket.ETH_P_ALL))
            raw.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
            raw.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 2**24)

    def close(self) -> None:
        for raw in self._sockets.values():
            raw.close()

    def send_frames(self, *hosts_and_frames: HostFrame) -> list[HostFrame]:
        """Send each (host, frame) once, and return each (host, frame) that arrives, sorted."""
        for host, frame in hosts_and_frames:
            self._sockets[host].send(frame)
        return sorted(self.drain_frames().elements())

    def send_flows(self, flows: Sequence[Flow], seconds: float) -> tuple[list[int], Counter[HostFrame]]:
        """Return how many frames each flow sent, and a counter of the (host, frame) that arrived meanwhile."""
        started_at, sent_counts, received = time.monotonic(), [0] * len(flows), Counter[HostFrame]()
        queue = [(0.0, index) for index in range(len(flows))]
        while (offset_s := queue[0][0]) < seconds:
            if started_at + offset_s > time.monotonic():
                received += self.receive_frames()
                time.sleep(max(started_at + offset_s - time.monotonic(), 0.002))
            host, frame, mbps = flows[index := queue[0][1]]
            self._sockets[host].send(frame)
            sent_counts[index] += 1
            heapq.heapreplace(queue, (offset_s + 8e-6 * len(frame) / mbps, index))
        return sent_counts, received + self.receive_frames()

    def drain_frames(self) -> Counter[HostFrame]:
        time.sleep(DRAIN_TIMEOUT_S)
        return self.receive_frames()

    def receive_frames(self) -> Counter[HostFrame]:
        received = Counter[HostFrame]()
        for name, raw in self._sockets.items():
            with contextlib.suppress(BlockingIOError):
                while True:
                    frame, ((_, _, auxdata),), _, address = raw.recvmsg(2048, 64, socket.MSG_DONTWAIT)
                    # The kernel moves the outer tag from the frame to the auxiliary data.
                    status, tci, tpid = AUXDATA.unpack(auxdata)
                    if status & TP_STATUS_VLAN_VALID:
                        frame = frame[:12] + struct.pack("!HH", tpid, tci) + frame[12:]
                    if frame.endswith(MARKER) and address[2] != socket.PACKET_OUTGOING:
                        received[name, frame] += 1
        return received
