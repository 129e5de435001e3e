"""Polls port counters and derives each port's transmit rate."""

from collections.abc import Iterable
from functools import partial

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.openflow.protocol import messages, replies
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler
from ryu_dcbns.openflow.reconciler.switch import Switch

MIN_PASS_INTERVAL_S = 1.5
STEP_INTERVAL_S = 0.25
SWITCHES_PER_STEP = 10


class PortStatsPoller:
    def __init__(self, reconciler: FlowReconciler) -> None:
        self._reconciler, self._timers = reconciler, reconciler.timers
        self._queue: list[Switch] = []
        self._pass_started_at = self._timers.now()
        # The time and the transmitted byte count of each port's last sample.
        self._samples: dict[SwitchPort, tuple[float, int]] = {}
        self._tx_mbps: dict[SwitchPort, float] = {}
        self._poll_switches()

    def get_max_tx_mbps(self, switch_ports: Iterable[SwitchPort]) -> float | None:
        """Return the highest transmit rate among `switch_ports`, or `None` if none has been measured."""
        return max((self._tx_mbps[port] for port in switch_ports if port in self._tx_mbps), default=None)

    def _poll_switches(self) -> None:
        self._timers.schedule(STEP_INTERVAL_S, self._poll_switches)
        now = self._timers.now()
        if not self._queue and now >= self._pass_started_at + MIN_PASS_INTERVAL_S:
            self._queue, self._pass_started_at = list(self._reconciler.switches.values()), now
        batch, self._queue = self._queue[:SWITCHES_PER_STEP], self._queue[SWITCHES_PER_STEP:]
        for switch in batch:
            if switch.channel and switch.is_audited and switch.is_responsive:
                switch.channel.send_request(messages.PORT_STATS_REQUEST, partial(self._update_rates, switch.dpid))

    def _update_rates(self, dpid: int, body: bytes) -> None:
        now = self._timers.now()
        for port, tx_bytes in replies.parse_tx_bytes(body).items():
            switch_port = SwitchPort(dpid, port)
            sampled_at, previous_bytes = self._samples.get(switch_port, (now, tx_bytes))
            if now > sampled_at and tx_bytes >= previous_bytes:
                self._tx_mbps[switch_port] = (tx_bytes - previous_bytes) * 8e-6 / (now - sampled_at)
            self._samples[switch_port] = (now, tx_bytes)
