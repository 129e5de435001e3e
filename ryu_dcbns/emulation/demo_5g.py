"""Carries two GTP-U sessions between a gNB and a UPF through a flood, first without slices and then with them."""

import math
import socket
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from mininet_topos.devices import enter_host
from mininet_topos.gtp import TUNNEL_OVERHEAD_BYTES, Tunnel, get_prefix, start_tunnels
from mininet_topos.lab import Lab
from mininet_topos.sandbox import require_root, require_tools
from mininet_topos.streams import RateStep, Stream, StreamScheduler
from mininet_topos.traffic import FRAME_BYTES
from ryu_dcbns.client import build_slice_path
from ryu_dcbns.emulation.demo import Document, Reporter, Scenario
from ryu_dcbns.emulation.demo_5g_figure import Measurement, TimeSeries, draw_comparison
from ryu_dcbns.formats.plotting import get_figure_format, save_figure
from ryu_dcbns.model.network import Network

BACKHAUL_MBPS, FLOOD_MBPS = 20, 40
DURATION_S, FLOOD_INTERVAL_S, SAMPLE_INTERVAL_S = 5.0, (1.0, 4.0), 0.25
# Each session sends this share of its slice's rate.
LOAD_SHARE = 0.8
MAX_LOSS_PERCENT, MIN_UNSLICED_LOSS_PERCENT = 0.1, 5.0
TELNET_PORT, HTTPS_PORT = 23, 443
_CONNECT_TIMEOUT_S = 0.5
# A frame's length before GTP-U encapsulates its packet.
_MAX_INNER_FRAME_BYTES = FRAME_BYTES - TUNNEL_OVERHEAD_BYTES
# UDP port 2152, and the GTP message type of a G-PDU.
_GTP_U_FILTER = "udp port 2152 and udp[9] = 255"

NETWORK = Network.parse(
    {
        "name": "5g",
        "nodes": [
            {"id": "cell", "tier": "access", "cpu": 0},
            {"id": "edge", "tier": "transport", "cpu": 2},
            {"id": "core", "tier": "core", "cpu": 0},
        ],
        "edges": [
            {"source": "cell", "target": "edge", "bandwidth_mbps": BACKHAUL_MBPS},
            {"source": "edge", "target": "core", "bandwidth_mbps": 100},
        ],
        "hosts": [
            {"id": "gnb", "node": "cell", "role": "user"},
            {"id": "upf", "node": "core", "role": "server"},
            {"id": "flooder", "node": "cell", "role": "user"},
            {"id": "sink", "node": "edge", "role": "server"},
        ],
    }
)


class Session(NamedTuple):
    """A PDU session, and the transport slice that carries its tunnel."""

    slice_id: str
    type: str
    label: str
    mbps: float
    function: str
    tunnel: Tunnel

    def build_request(self) -> Document:
        gnb_prefix, upf_prefix = get_prefix(self.tunnel.gnb_address), get_prefix(self.tunnel.upf_address)
        return {
            "id": self.slice_id,
            "type": self.type,
            "source": "gnb",
            "destination": "upf",
            "match": {"source_prefix": gnb_prefix, "destination_prefix": upf_prefix},
            "bandwidth_mbps": self.mbps,
            "functions": [self.function],
            "cpu": [0.5],
        }


SESSIONS = ROBOT, VIDEO = (
    Session("robot", "urllc", "Robot control (uRLLC)", 4, "firewall", Tunnel(1)),
    Session("video", "embb", "Video (eMBB)", 10, "capture", Tunnel(2)),
)


def check_prerequisites(picture_path: Path) -> None:
    """Fail before the lab starts, and not after the measurements."""
    get_figure_format(picture_path)
    require_root()
    require_tools("osmo-ggsn", "sgsnemu", "tcpdump", "nft", "ping")


class FiveGDemo(Scenario):
    def __init__(self, lab: Lab, reporter: Reporter, picture_path: Path) -> None:
        super().__init__(lab, reporter)
        self._picture_path = picture_path

    def run(self) -> None:
        self.start_sessions()
        unsliced = self.measure_traffic("Without slices")
        worst_percent = max(series.loss_percent for series in unsliced.sessions)
        self._record_check(
            worst_percent >= MIN_UNSLICED_LOSS_PERCENT,
            f"The flood costs a session up to {worst_percent:.0f}% of its packets",
        )
        self.create_slices()
        sliced = self.measure_traffic("With slices")
        worst_percent = max(series.loss_percent for series in sliced.sessions)
        self._record_check(
            worst_percent <= MAX_LOSS_PERCENT, f"The flood costs a session at most {worst_percent:.2f}% of its packets"
        )
        self.check_firewall()
        self.check_capture()
        self._lab.check_controller()
        self._reporter.print_step("Draw both runs")
        title = (
            f"GTP-U from a gNB to a UPF over a {BACKHAUL_MBPS} Mbit/s backhaul link, with a {FLOOD_MBPS} Mbit/s flood"
        )
        save_figure(draw_comparison(title, [unsliced, sliced], FLOOD_INTERVAL_S, BACKHAUL_MBPS), self._picture_path)
        self._reporter.print_message(f"Saved {self._picture_path}")

    def start_sessions(self) -> None:
        self._reporter.print_step("Open two GTP-U sessions from sgsnemu, as the gNB, to osmo-ggsn, as the UPF")
        addresses = start_tunnels(self._lab, "gnb", "upf", [session.tunnel for session in SESSIONS])
        rows = [
            [session.slice_id, address, session.tunnel.gnb_address, session.tunnel.upf_address]
            for session, address in zip(SESSIONS, addresses, strict=True)
        ]
        self._reporter.print_table(["SESSION", "UE", "N3 AT THE GNB", "N3 AT THE UPF"], rows)

    def measure_traffic(self, title: str) -> Measurement:
        self._reporter.print_step(f"{title}: send in both sessions, and flood the backhaul with {FLOOD_MBPS} Mbit/s")
        with StreamScheduler(self._lab) as scheduler:
            start_time = time.monotonic()
            streams = self._start_session_streams(scheduler, start_time + DURATION_S)
            flood_start_s, flood_end_s = FLOOD_INTERVAL_S
            steps = [RateStep(start_time, 0), RateStep(start_time + flood_start_s, FLOOD_MBPS)]
            sink_ip = self._lab.get_host("sink").ip
            streams.append(
                scheduler.start("flooder", "sink", sink_ip, FLOOD_MBPS, start_time + flood_end_s, steps=steps)
            )
            labels = [*(session.label for session in SESSIONS), "Flood (best effort)"]
            all_series = [TimeSeries(label, stream.frame_bytes) for label, stream in zip(labels, streams, strict=True)]
            for index in range(round(DURATION_S / SAMPLE_INTERVAL_S) + 1):
                time.sleep(max(start_time + index * SAMPLE_INTERVAL_S - time.monotonic(), 0))
                for series, stream in zip(all_series, streams, strict=True):
                    series.add_sample(time.monotonic() - start_time, stream.received_count)
            time.sleep(SAMPLE_INTERVAL_S)
        for series, stream in zip(all_series, streams, strict=True):
            series.sent_count, series.lost_count = stream.sent_count, stream.sent_count - stream.received_count
        rows = [[each.label, each.sent_count, each.lost_count, f"{each.loss_percent:.2f}%"] for each in all_series]
        self._reporter.print_table(["TRAFFIC", "SENT", "LOST", "LOSS"], rows)
        return Measurement(title, all_series[:-1], all_series[-1])

    def create_slices(self) -> None:
        self._reporter.print_step("Create a slice for each session, selected by its N3 prefixes")
        rows = []
        for session in SESSIONS:
            slice_ = self._client.post("/v1/slices", session.build_request())
            prefixes = "{source_prefix} to {destination_prefix}".format(**slice_["match"])
            function = f"{session.function} on {slice_['function_nodes'][0]}"
            rows.append([slice_["id"], slice_["type"], f"{session.mbps:g} Mbit/s", prefixes, function])
        self._reporter.print_table(["SLICE", "TYPE", "RATE", "MATCH", "FUNCTION"], rows)

    def check_firewall(self) -> None:
        self._reporter.print_step("Connect from the gNB to two TCP ports of the UPF, in each slice")
        ports = (TELNET_PORT, HTTPS_PORT)
        blocked = [(each, port) for each in SESSIONS for port in ports if not self._can_connect(each.tunnel, port)]
        rows = [
            [session.slice_id, *("blocked" if (session, port) in blocked else "open" for port in ports)]
            for session in SESSIONS
        ]
        self._reporter.print_table(["SLICE", f"TELNET ({TELNET_PORT})", f"HTTPS ({HTTPS_PORT})"], rows)
        passed = blocked == [(ROBOT, TELNET_PORT)]
        self._record_check(
            passed, f"The firewall {'blocks' if passed else 'should block'} only Telnet, only in its slice"
        )

    def check_capture(self) -> None:
        self._reporter.print_step(f"Read the capture that runs in slice {VIDEO.slice_id}")
        capture = self._client.get_bytes(f"{build_slice_path(VIDEO.slice_id)}/functions/{VIDEO.function}/output")
        own_count, other_count = (_count_packets(capture, session.tunnel) for session in (VIDEO, ROBOT))
        self._record_check(
            own_count > 0 and not other_count,
            f"It holds {own_count} GTP-U packets of {VIDEO.slice_id}, and {other_count} of {ROBOT.slice_id}",
        )

    def start_background_traffic(self) -> None:
        """Send in both sessions until this process ends, for the dashboard to display."""
        self._start_session_streams(StreamScheduler(self._lab).__enter__(), math.inf)

    def _start_session_streams(self, scheduler: StreamScheduler, stop_time: float) -> list[Stream]:
        return [
            scheduler.start(
                "gnb",
                "upf",
                session.tunnel.server_address,
                LOAD_SHARE * session.mbps,
                stop_time,
                max_frame_bytes=_MAX_INNER_FRAME_BYTES,
            )
            for session in SESSIONS
        ]

    def _can_connect(self, tunnel: Tunnel, port: int) -> bool:
        with enter_host(self._lab.sandbox, self._lab.get_host("upf")):
            server = socket.create_server((tunnel.upf_address, port))
        with server, enter_host(self._lab.sandbox, self._lab.get_host("gnb")):
            try:
                socket.create_connection(server.getsockname(), _CONNECT_TIMEOUT_S, (tunnel.gnb_address, 0)).close()
            except TimeoutError:
                return False
        return True


def _count_packets(capture: bytes, tunnel: Tunnel) -> int:
    argv = ["tcpdump", "-n", "-q", "-r", "-", f"host {tunnel.gnb_address} and {_GTP_U_FILTER}"]
    return subprocess.run(argv, input=capture, capture_output=True).stdout.count(b"\n")
