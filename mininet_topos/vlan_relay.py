"""A VLAN device that needs no 802.1Q support in the kernel: `python vlan_relay.py VLAN TAP PORT`.

Frames read from TAP are sent on PORT with the tag, and frames that PORT receives with the tag are written to TAP.
"""

import contextlib
import fcntl
import os
import select
import socket
import struct
import sys

_TUNSETIFF, _IFF_TAP, _IFF_NO_PI = 0x400454CA, 0x0002, 0x1000
_SOL_PACKET, _PACKET_AUXDATA, _PACKET_IGNORE_OUTGOING, _SO_RCVBUFFORCE = 263, 8, 23, 33
_ALL_PROTOCOLS, _VLAN_ETHERTYPE, _VLAN_ID_MASK = 0x0003, 0x8100, 0x0FFF
# Linux moves a received frame's tag to `tp_vlan_tci` of `struct tpacket_auxdata`.
_AUXILIARY_DATA = struct.Struct("16xH2x")
_ADDRESSES_BYTES, _MAX_FRAME_BYTES, _RECEIVE_BUFFER_BYTES = 12, 65536, 2 << 20


def _relay_frames(vlan: int, tap: int, port: socket.socket) -> None:
    tag = struct.pack("!HH", _VLAN_ETHERTYPE, vlan)
    while True:
        readable = select.select([tap, port.fileno()], [], [])[0]
        if tap in readable:
            frame = os.read(tap, _MAX_FRAME_BYTES)
            with contextlib.suppress(OSError):  # The port is down.
                port.send(frame[:_ADDRESSES_BYTES] + tag + frame[_ADDRESSES_BYTES:])
        if port.fileno() in readable:
            with contextlib.suppress(OSError):  # Either device is down.
                frame, ancillary, _, _ = port.recvmsg(_MAX_FRAME_BYTES, socket.CMSG_SPACE(_AUXILIARY_DATA.size))
                if _AUXILIARY_DATA.unpack(ancillary[0][2])[0] & _VLAN_ID_MASK == vlan:
                    os.write(tap, frame)


def main(vlan: str, tap_name: str, port_name: str) -> None:
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, _TUNSETIFF, struct.pack("16sH22x", tap_name.encode(), _IFF_TAP | _IFF_NO_PI))
    port = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    port.setsockopt(_SOL_PACKET, _PACKET_AUXDATA, 1)
    port.setsockopt(_SOL_PACKET, _PACKET_IGNORE_OUTGOING, 1)
    port.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _RECEIVE_BUFFER_BYTES)
    port.bind((port_name, _ALL_PROTOCOLS))
    # The parent exits here, which tells the caller that the tap exists.
    if os.fork() == 0:
        os.setsid()
        for stream in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        _relay_frames(int(vlan), tap, port)


if __name__ == "__main__":
    main(*sys.argv[1:])
