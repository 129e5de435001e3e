"""Enlarges the packet sockets from which the lab's userspace Open vSwitch reads its ports.

Linux's default of 208 kB holds about 90 full-size frames, and a host on a veth sends a longer burst faster than the
switch reads it. Open vSwitch has no setting for the size, and `net.core.rmem_default` applies to the whole machine, so
the option is set on duplicates of the daemon's file descriptors.
"""

import ctypes
import errno
import logging
import os
import socket
import struct
from pathlib import Path

from mininet_topos.sandbox import Sandbox

log = logging.getLogger(__name__)

# The kernel doubles it, which makes room for about 1,800 full-size frames. Only queued frames take memory.
RECEIVE_BUFFER_BYTES = 2 * 1024 * 1024
# Unlike SO_RCVBUF, it is not capped by `net.core.rmem_max`.
_SO_RCVBUFFORCE = 33
# The same on every architecture. The C library has wrappers only from glibc 2.36.
_SYS_PIDFD_OPEN, _SYS_PIDFD_GETFD = 434, 438
_CREDENTIALS = struct.Struct("iii")


def enlarge_receive_buffers(sandbox: Sandbox) -> None:
    """Call once the switches have all their ports."""
    pid = _find_vswitchd_pid(sandbox)
    try:
        with open(_call_kernel(_SYS_PIDFD_OPEN, pid, 0), "rb", buffering=0) as process:
            for path in Path(f"/proc/{pid}/fd").iterdir():
                if path.is_socket():
                    _enlarge_packet_socket(process.fileno(), int(path.name))
    except OSError as error:
        log.warning("Cannot enlarge Open vSwitch's receive buffers, so long bursts will lose packets: %s", error)


def _find_vswitchd_pid(sandbox: Sandbox) -> int:
    """Return the id in this PID namespace. The pidfile holds the id in the sandbox's."""
    inner_pid = sandbox.get_path("ovs-vswitchd.pid").read_text().strip()
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(str(sandbox.get_path(f"ovs-vswitchd.{inner_pid}.ctl")))
        return _CREDENTIALS.unpack(control.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))[0]


def _enlarge_packet_socket(pidfd: int, descriptor: int) -> None:
    try:
        with socket.socket(fileno=_call_kernel(_SYS_PIDFD_GETFD, pidfd, descriptor, 0)) as duplicate:
            if duplicate.family == socket.AF_PACKET:
                duplicate.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, RECEIVE_BUFFER_BYTES)
    except OSError as error:
        # The daemon may close or reuse a descriptor after it has been listed.
        if error.errno not in (errno.EBADF, errno.ENOTSOCK):
            raise


def _call_kernel(number: int, *arguments: int) -> int:
    result = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, (number, *arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
