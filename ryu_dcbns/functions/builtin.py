"""The functions that every catalog has, in the catalog file's format."""

from typing import Any

_FIREWALL_SETUP = """nft -f - <<RULES
table netdev firewall {
    counter blocked {}
    counter passed {}
    chain filter {
        type filter hook ingress devices = { port0, port1 } priority 0
        meta l4proto { tcp, udp, sctp } th dport { $BLOCKED_PORTS } counter name blocked drop
        meta protocol != arp counter name passed
    }
}
RULES"""
_COUNTER_SETUP = """nft -f - <<RULES
table netdev traffic {
    counter forward {}
    counter reverse {}
    chain from_source {
        type filter hook ingress device port0 priority 0
        meta protocol != arp counter name "forward"
    }
    chain from_destination {
        type filter hook ingress device port1 priority 0
        meta protocol != arp counter name "reverse"
    }
}
RULES"""
# nftables works in the kernel. The process only stands for the function: while it is dead, nothing is forwarded.
_NFTABLES_FUNCTION = {
    "command": "exec sleep infinity",
    "output": "nft --json list counters",
    "output_type": "application/json",
}
# tcpdump alternates between two files, and truncates the first when it starts, so an earlier run's are renamed.
_CAPTURE_COMMAND = """
if [ -s capture.pcap0 ]; then rm -f earlier.pcap*; for file in capture.pcap*; do mv $file earlier.${file#*.}; done; fi
exec tcpdump -i port0 -n -Z root --immediate-mode -U -s "$SNAPSHOT_BYTES" -C "$FILE_MEGABYTES" -W 2 \
    -w capture.pcap "$FILTER"
"""
# A pcap file is a header of 24 bytes, and then records.
_CAPTURE_OUTPUT = """
set -- $(find . -name '*.pcap[01]' -size +23c -exec ls -tr {} +)
[ $# -eq 0 ] || { head -c 24 "$1" && tail -q -c +25 "$@"; }
"""

BUILTIN_FUNCTIONS: dict[str, dict[str, Any]] = {
    "firewall": {
        "description": "Drops TCP, UDP and SCTP packets to Telnet, Windows RPC, NetBIOS, SMB and RDP ports",
        "environment": {"BLOCKED_PORTS": "23, 135, 137-139, 445, 3389"},
        "setup": _FIREWALL_SETUP,
        **_NFTABLES_FUNCTION,
    },
    "counter": {
        "description": "Counts packets and bytes in each direction",
        "setup": _COUNTER_SETUP,
        **_NFTABLES_FUNCTION,
    },
    "capture": {
        "description": "Records the latest packets of both directions in pcap format",
        "environment": {"FILTER": "not arp", "SNAPSHOT_BYTES": "2048", "FILE_MEGABYTES": "8"},
        "command": _CAPTURE_COMMAND,
        "ready_text": "listening on",
        "output": _CAPTURE_OUTPUT,
        "output_type": "application/vnd.tcpdump.pcap",
    },
}
