"""The 5G demo's picture: the rate that each flow receives over time, in one panel for each run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ryu_dcbns.formats.plotting import COLORS

_FLOOD_COLOR = COLORS[-1]
_FONT_SIZE = 12


@dataclass
class TimeSeries:
    """One flow's cumulative count of received frames, and its totals."""

    label: str
    frame_bytes: int
    times_s: list[float] = field(default_factory=list)
    received_counts: list[int] = field(default_factory=list)
    sent_count: int = 0
    lost_count: int = 0

    @property
    def loss_percent(self) -> float:
        return 100 * self.lost_count / self.sent_count

    def add_sample(self, time_s: float, received_count: int) -> None:
        self.times_s.append(time_s)
        self.received_counts.append(received_count)

    def compute_rates_mbps(self) -> np.ndarray:
        """Return the rate between each two samples."""
        return np.diff(self.received_counts) * self.frame_bytes * 8e-6 / np.diff(self.times_s)


class Measurement(NamedTuple):
    title: str
    sessions: Sequence[TimeSeries]
    flood: TimeSeries


def draw_comparison(
    title: str, measurements: Sequence[Measurement], flood_interval_s: tuple[float, float], link_mbps: float
) -> Figure:
    figure = Figure(figsize=(11, 5), layout="constrained")
    figure.suptitle(title, fontsize=_FONT_SIZE + 1)
    panels = figure.subplots(1, len(measurements), sharey=True)
    for axes, measurement in zip(panels, measurements, strict=True):
        axes.axvspan(*flood_interval_s, color=_FLOOD_COLOR, alpha=0.12, linewidth=0)
        axes.text(np.mean(flood_interval_s), 0.97 * link_mbps, "flood", ha="center", va="top", fontsize=_FONT_SIZE)
        axes.set(ylim=(0, link_mbps), yticks=np.linspace(0, link_mbps, 5))
        _draw_measurement(axes, measurement)
    panels[0].set_ylabel("Received rate (Mbit/s)", fontsize=_FONT_SIZE)
    return figure


def _draw_measurement(axes: Axes, measurement: Measurement) -> None:
    for series, color in zip((*measurement.sessions, measurement.flood), (*COLORS[:2], _FLOOD_COLOR), strict=True):
        label = f"{series.label}: {series.lost_count:,} of {series.sent_count:,} packets lost"
        line_style = "--" if series is measurement.flood else "-"
        rates_mbps = series.compute_rates_mbps()
        axes.stairs(rates_mbps, series.times_s, baseline=None, color=color, lw=2.5, ls=line_style, label=label)
    axes.set_title(measurement.title, fontsize=_FONT_SIZE + 3, fontweight="bold")
    axes.set_xlabel("Time (s)", fontsize=_FONT_SIZE)
    axes.set_xlim(0, measurement.flood.times_s[-1])
    axes.tick_params(labelsize=_FONT_SIZE - 1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), frameon=False, fontsize=_FONT_SIZE - 1)
