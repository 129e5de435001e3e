"""The lifecycle of statistical slices: their forecast load for planning, their measurements, and overload relief."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ryu_dcbns.agent.safety_margin import SliceInterval
from ryu_dcbns.agent.usage_forecaster import UsageForecaster, UsageSubject
from ryu_dcbns.model.decision import Demand, Rejection
from ryu_dcbns.model.ledger import TOLERANCE, Floats, Residual
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.resources import compute_increment
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.usage import LinkLoads, Usage, UsageSettings
from ryu_dcbns.placement.chain_diagnosis import append_suggestions
from ryu_dcbns.slicing.context import Context
from ryu_dcbns.slicing.link_forecast import Booking, LinkForecast, SliceLoad
from ryu_dcbns.slicing.states import REMOVED, STABLE_STATES
from ryu_dcbns.slicing.table import SliceEntry

# A slice is planned at no less than this share of its full rate, which bounds how far a link is overbooked.
MIN_PLANNED_SHARE = 0.02
# A link nears overload once less than this part of its margin is left. Admission needs all of it, which is hysteresis.
_RELIEF_MARGIN_SHARE = 0.5
_RATE_FIELDS = ("bandwidth_mbps", "reverse_bandwidth_mbps")


class Relief(NamedTuple):
    """A slice that should move off `links`, which near overload."""

    entry: SliceEntry
    links: frozenset[str]


@dataclass(slots=True)
class _TrackedSlice:
    entry: SliceEntry
    subject: UsageSubject
    load: SliceLoad
    # The version of the slice that `subject` and `load.booking` describe.
    slice: Slice


class Overbooking:
    """The ledger only books a statistical slice's bandwidth. Planning subtracts the load that is forecast here."""

    def __init__(self, context: Context, settings: UsageSettings) -> None:
        self._context, self._capacity_share = context, settings.capacity_share
        self._relieves_overload = settings.relieves_overload
        self.forecaster = UsageForecaster(settings.interval_s)
        # By id. While it is empty and a request is hard, nothing else here need be called.
        self.slices: dict[str, _TrackedSlice] = {}
        self._forecast = LinkForecast(context.ledger.topology)
        self._measured_at = 0.0

    def track_slice(self, entry: SliceEntry) -> None:
        """Call after a transaction or a restore, if `entry` is statistical or is in `slices`."""
        slice_, forecast = entry.slice, self._get_forecast()
        if previous := self.slices.pop(slice_.id, None):
            forecast.add_load(previous.load, -1)
        if entry.state is REMOVED or slice_.request.availability == 1:
            self.forecaster.remove_slice(slice_.id)
            return
        subject, booking = _build_subject(slice_), Booking.from_resources(entry.resources, forecast.topology)
        (load,), _ = self._forecast_loads([slice_], [subject], [booking])
        load = load._replace(measured_share=previous.load.measured_share) if previous else load
        forecast.add_load(load)
        self.slices[slice_.id] = _TrackedSlice(entry, subject, load, slice_)

    def list_entries(self) -> list[SliceEntry]:
        """Return the statistical slices that have started."""
        return [each.entry for each in self.slices.values() if each.entry.slice.state != "scheduled"]

    def apply_forecast(self, draft: Slice, demand: Demand, residual: Residual) -> tuple[Demand, Residual]:
        """Return what the engine plans `draft` on: its forecast rates, and the capacity that forecasts leave free."""
        share, residual = self._subtract_forecast(draft, residual)
        if share == 1:
            return demand, residual
        request, booked = _scale_rates(demand.request, share), demand.request
        revenue_factor = (booked.total_cpu + booked.total_mbps) / (request.total_cpu + request.total_mbps or 1)
        return replace(demand, request=request, rate_share=share, revenue_factor=revenue_factor), residual

    def fits_forecast(self, slice_: Slice, residual: Residual) -> bool:
        """Return whether `slice_`, whose reservation `residual` counts as free, fits its embedding's links."""
        resources, entry = slice_.compute_resources(), self._context.table.entries.get(slice_.id)
        if entry and slice_.request.availability <= entry.slice.request.availability:
            # It may shrink even on an overloaded link, as it adds no load.
            increment = compute_increment([resources.to_hard(1.0)], [entry.resources.to_hard(1.0)])
            if not (increment.forward_mbps or increment.reverse_mbps):
                return not residual.find_shortfall(resources)
        share, residual = self._subtract_forecast(slice_, residual)
        return not residual.find_shortfall(resources.to_hard(share))

    def record_usage(self, usages: Mapping[str, Usage]) -> list[Relief]:
        """Learn from one interval, forecast anew, and return the moves that would relieve links near overload."""
        wall_time, forecast = self._context.wall_time, self._get_forecast()
        capacity_mbps = self._get_statistical_capacity(self._context.ledger.get_residual())
        measured = []
        for slice_id, usage in usages.items():
            if usage.share is not None and (each := self.slices.get(slice_id)) and each.entry.slice.embedding:
                forecast.set_measured_share(each.load, usage.share)
                each.load = each.load._replace(measured_share=usage.share)
                measured.append(each)
        self._calibrate_margin(measured, capacity_mbps)
        shares = np.minimum([each.load.measured_share for each in measured], 1.0)
        self.forecaster.record_interval([each.subject for each in measured], shares, wall_time)
        self.forecaster.record_service(
            {
                key: usage.is_carried
                for key, usage in usages.items()
                if usage.is_carried is not None and key in self.slices
            }
        )
        # The next sample is now a whole interval away.
        self._measured_at = wall_time
        self._rebuild_forecast()
        return self._select_reliefs(capacity_mbps) if self._relieves_overload else []

    def get_achieved_availability(self, slice_id: str) -> float | None:
        return self.forecaster.get_achieved_availability(slice_id)

    def get_link_loads(self) -> LinkLoads:
        residual = self._context.ledger.get_residual()
        hard_mbps = residual.topology.bandwidth_mbps - np.array((residual.forward_mbps, residual.reverse_mbps))
        booked_mbps, forecast = residual.get_statistical_mbps().ravel(), self._get_forecast()
        loads = booked_mbps, forecast.compute_peak_mbps(booked_mbps), np.maximum(forecast.measured_mbps, 0.0)
        return LinkLoads(*((hard_mbps + mbps.reshape(2, -1)).max(axis=0) for mbps in loads))

    def _subtract_forecast(self, draft: Slice, residual: Residual) -> tuple[float, Residual]:
        """Return the share of its rates at which to plan `draft`, and the capacity on which that share must fit."""
        forecast, booked_mbps = self._get_forecast(), residual.get_statistical_mbps().ravel()
        if tracked := self.slices.get(draft.id):
            forecast = forecast.exclude_load(tracked.load)
        headroom_mbps = (1 - self._capacity_share) * np.tile(residual.topology.bandwidth_mbps, 2)
        if draft.request.availability == 1:
            load_mbps = forecast.compute_peak_mbps(booked_mbps) + headroom_mbps * (booked_mbps > 0)
            return 1.0, residual.subtract_load(load_mbps.reshape(2, -1))
        full_mbps = max((member.send_mbps for link in draft.spec.links for member in link.members), default=0.0)
        booking = Booking(np.empty(0, np.intp), np.array([full_mbps]))
        # It must fit even if it ends before the next sample.
        (load,), (share,) = self._forecast_loads(
            [draft], [_build_subject(draft)], [booking], self.forecaster.interval_s
        )
        share = max(share, MIN_PLANNED_SHARE)
        load_mbps = np.maximum(forecast.compute_peak_mbps(booked_mbps, load) - share * full_mbps, 0.0) + headroom_mbps
        # Alone among the hard slices, it must be able to send at its full rate.
        hard_free_mbps = np.append(residual.forward_mbps, residual.reverse_mbps)
        load_mbps[hard_free_mbps - headroom_mbps < full_mbps - TOLERANCE] = np.inf
        return share, residual.subtract_load(load_mbps.reshape(2, -1))

    def _calibrate_margin(self, measured: Sequence[_TrackedSlice], capacity_mbps: Floats) -> None:
        """Compare the measured loads with the forecast that was made before them."""
        forecast, measured_mbps = self._forecast, self._forecast.measured_mbps
        is_overloaded = measured_mbps > capacity_mbps + TOLERANCE
        is_overbooked = forecast.booked_mbps > capacity_mbps + TOLERANCE
        overbooked_counts = [int(is_overbooked[each.load.booking.arcs].sum()) for each in measured]
        intervals = [
            SliceInterval(each.slice.request.availability, bool(is_overloaded[each.load.booking.arcs].any()), count > 0)
            for each, count in zip(measured, overbooked_counts, strict=True)
            if each.load.measured_share
        ]
        is_scored = is_overbooked & (forecast.variances[:, 0] > TOLERANCE)
        errors = (measured_mbps - forecast.means[:, 0])[is_scored] / np.sqrt(forecast.variances[is_scored, 0])
        slices_per_link = max(sum(overbooked_counts) / max(int(is_overbooked.sum()), 1), 1.0)
        # The two directions of a symmetric link have the same error, which is one observation.
        self.forecaster.margin.record_interval(np.unique(errors), intervals, slices_per_link)

    def _get_statistical_capacity(self, residual: Residual) -> Floats:
        """Return, by arc, the bandwidth that hard slices leave to statistical ones."""
        headroom_mbps = (1 - self._capacity_share) * residual.topology.bandwidth_mbps
        return np.maximum(np.array((residual.forward_mbps, residual.reverse_mbps)) - headroom_mbps, 0.0).ravel()

    def _get_forecast(self) -> LinkForecast:
        if self._forecast.topology is not self._context.ledger.topology:
            self._rebuild_forecast()
        return self._forecast

    def _rebuild_forecast(self) -> None:
        topology, tracked = self._context.ledger.topology, list(self.slices.values())
        bookings = [
            each.load.booking
            if each.slice is each.entry.slice and topology is self._forecast.topology
            else Booking.from_resources(each.entry.resources, topology)
            for each in tracked
        ]
        slices, subjects = [each.entry.slice for each in tracked], [each.subject for each in tracked]
        loads = self._forecast_loads(slices, subjects, bookings)[0] if tracked else []
        for each, slice_, load in zip(tracked, slices, loads, strict=True):
            each.slice, each.load = slice_, load._replace(measured_share=each.load.measured_share)
        self._forecast = LinkForecast(topology, [each.load for each in tracked])

    def _forecast_loads(
        self,
        slices: Sequence[Slice],
        subjects: Sequence[UsageSubject],
        bookings: Sequence[Booking],
        min_remaining_s: float = 0.0,
    ) -> tuple[list[SliceLoad], list[float]]:
        """Return the load of each slice, and its mean share of the full rate over its remaining lifetime."""
        wall_time, interval_s = self._context.wall_time, self.forecaster.interval_s
        delay_s = interval_s if wall_time == self._measured_at else (self._measured_at - wall_time) % interval_s
        remaining_s = np.array([each.expires_at or np.inf for each in slices]) - wall_time - delay_s
        remaining_s = np.maximum(remaining_s, min_remaining_s)
        means, deviations, lifetime_means = self.forecaster.forecast_usage(subjects, wall_time, remaining_s)
        margins = [self.forecaster.margin.get_margin(each.request.availability) for each in slices]
        return list(map(SliceLoad, bookings, means, deviations, margins, strict=True)), lifetime_means.tolist()

    def _select_reliefs(self, capacity_mbps: Floats) -> list[Relief]:
        """Select slices until the excess is covered: the lowest priority, the least recently tried, the busiest."""
        forecast, link_ids = self._forecast, self._forecast.topology.link_ids
        expected_mbps = forecast.means[:, 0] + _RELIEF_MARGIN_SHARE * forecast.margins * forecast.variances[:, 0] ** 0.5
        excess_mbps = (
            np.maximum(np.minimum(expected_mbps, forecast.booked_mbps), forecast.measured_mbps) - capacity_mbps
        )
        is_near_overload, reliefs = excess_mbps > TOLERANCE, []
        if not is_near_overload.any():
            return []
        for each in sorted(
            (each for each in self.slices.values() if each.entry.state in STABLE_STATES and each.load.measured_share),
            key=lambda each: (
                each.slice.request.priority,
                each.entry.damping.attempted_at,
                -each.load.measured_share * each.subject.full_mbps,
            ),
        ):
            arcs, full_mbps = each.load.booking
            if (excess_mbps[arcs] > TOLERANCE).any():
                excess_mbps[arcs] -= each.load.measured_share * full_mbps
                links = frozenset(link_ids[arc % len(link_ids)] for arc in arcs[is_near_overload[arcs]].tolist())
                reliefs.append(Relief(each.entry, links))
        return reliefs


def restate_rejection(rejection: Rejection, demand: Demand) -> Rejection:
    """Convert the rates that `rejection` suggests from the forecast, on which `demand` was planned, to full rates."""
    if demand.rate_share == 1:
        return rejection
    suggestions = append_suggestions(rejection.model_copy(update={"reason": ""})).reason
    reason = (
        f"{rejection.reason.removesuffix(suggestions)} (its rates count at their forecast, {demand.rate_share:.0%})"
    )
    would_fit = {
        field: math.floor(1000 * float(value) / demand.rate_share) / 1000 if field.endswith(_RATE_FIELDS) else value
        for field, value in rejection.would_fit.items()
    }
    return append_suggestions(rejection.model_copy(update={"reason": reason, "would_fit": would_fit}))


def _build_subject(slice_: Slice) -> UsageSubject:
    return UsageSubject.from_request(slice_.id, slice_.request, list(slice_.spec.endpoints.values()))


def _scale_rates(request: SliceRequest, share: float) -> SliceRequest:
    def scale_fields(owner: object) -> dict[str, object]:
        return {field: share * mbps for field in _RATE_FIELDS if (mbps := getattr(owner, field))}

    links = request.links and [link.model_copy(update=scale_fields(link)) for link in request.links]
    return request.model_copy(update=scale_fields(request) | {"links": links})
