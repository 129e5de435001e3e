"""Pools the forecasts of statistical slices on each link, as independent normal variables."""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ryu_dcbns.agent.usage_network import HORIZONS
from ryu_dcbns.model.ledger import Floats
from ryu_dcbns.model.resources import ResourceVector
from ryu_dcbns.model.topology import Topology


class Booking(NamedTuple):
    """The link directions that a slice crosses, and its full rate on each. See `LinkForecast` for the indices."""

    arcs: NDArray[np.intp]
    full_mbps: Floats

    @classmethod
    def from_resources(cls, resources: ResourceVector, topology: Topology) -> Booking:
        """Links that are down are left out."""
        directions = resources.statistical_forward_mbps, resources.statistical_reverse_mbps
        rates = {
            direction * len(topology.link_ids) + topology.link_index[link]: mbps
            for direction, amounts in enumerate(directions)
            for link, mbps in amounts.items()
            if link in topology.link_index
        }
        return cls(np.array(list(rates), np.intp), np.array(list(rates.values())))


class SliceLoad(NamedTuple):
    """`means` and `deviations` are shares of the full rate, by horizon. `margin` is in standard deviations."""

    booking: Booking
    means: Floats
    deviations: Floats
    margin: float
    measured_share: float = 0.0


class LinkForecast:
    """Each array has a row for each arc: the forward direction of every link, and then the reverse one."""

    def __init__(self, topology: Topology, loads: Sequence[SliceLoad] = ()) -> None:
        self.topology, arc_count = topology, 2 * len(topology.link_ids)
        self.booked_mbps, self.measured_mbps, self.margins = np.zeros((3, arc_count))
        self.means, self.variances = np.zeros((2, arc_count, len(HORIZONS)))
        if loads:
            bookings, means, deviations, margins, measured_shares = zip(*loads, strict=True)
            arcs, full_mbps = map(np.concatenate, zip(*bookings, strict=True))
            owners = np.repeat(np.arange(len(loads)), [len(booking.arcs) for booking in bookings])
            np.add.at(self.booked_mbps, arcs, full_mbps)
            np.add.at(self.measured_mbps, arcs, full_mbps * np.array(measured_shares)[owners])
            np.add.at(self.means, arcs, full_mbps[:, None] * np.array(means)[owners])
            np.add.at(self.variances, arcs, (full_mbps[:, None] * np.array(deviations)[owners]) ** 2)
            np.maximum.at(self.margins, arcs, np.array(margins)[owners])

    def add_load(self, load: SliceLoad, sign: int = 1) -> None:
        """With `sign` -1, remove it. Its margin stays on its links until the forecast is rebuilt."""
        arcs, full_mbps = load.booking
        self.booked_mbps[arcs] += sign * full_mbps
        self.measured_mbps[arcs] += sign * load.measured_share * full_mbps
        self.means[arcs] += sign * np.outer(full_mbps, load.means)
        self.variances[arcs] = np.maximum(self.variances[arcs] + sign * np.outer(full_mbps, load.deviations) ** 2, 0.0)
        self.margins[arcs] = np.maximum(self.margins[arcs], load.margin)

    def set_measured_share(self, load: SliceLoad, share: float) -> None:
        self.measured_mbps[load.booking.arcs] += (share - load.measured_share) * load.booking.full_mbps

    def exclude_load(self, load: SliceLoad) -> LinkForecast:
        forecast = deepcopy(self, {id(self.topology): self.topology})
        forecast.add_load(load, -1)
        return forecast

    def compute_peak_mbps(self, booked_mbps: Floats, added: SliceLoad | None = None) -> Floats:
        """Return the highest load plus margin over all horizons, with the one rate of `added` on every arc.

        `booked_mbps` may differ from what was pooled, during a transaction or in a what-if plan. More counts at its
        full rate, and less in proportion.
        """
        means, variances, margins, added_mbps = self.means, self.variances, self.margins, 0.0
        ratios = np.minimum(booked_mbps / np.maximum(self.booked_mbps, 1e-9), 1.0)[:, None]
        means, variances = means * ratios, variances * ratios
        if added:
            added_mbps, margins = added.booking.full_mbps.item(), np.maximum(margins, added.margin)
            means += added_mbps * added.means
            variances += (added_mbps * added.deviations) ** 2
        peaks = (means + margins[:, None] * np.sqrt(variances)).max(axis=1)
        return np.minimum(peaks + np.maximum(booked_mbps - self.booked_mbps, 0.0), booked_mbps + added_mbps)
