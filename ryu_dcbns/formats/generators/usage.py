"""Statistical connections, and the usage of their tenants."""

import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from ryu_dcbns.formats.generators.networks import Fields
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.usage import TRACE_INTERVAL_S, compute_sample_indices, get_full_mbps

TENANT_COUNT = 16
DEFAULT_AVAILABILITY = 0.99
_HARD_SHARE = 0.2
_MIN_LIFETIME_S, _MEAN_LIFETIME_S = 20, 300
# A day is compressed, so that a trace of a few thousand requests spans several.
_DAY_S = 1800


def draw_overbooking_request(random: Random, sources: list[str]) -> Fields:
    source, *others = random.sample(sources, min(2, len(sources)))
    is_hard = random.random() < _HARD_SHARE
    return {
        "type": "urllc" if is_hard else "embb",
        "tenant": f"tenant{random.randrange(TENANT_COUNT)}",
        "source": source,
        "destination": others[0] if others else source,
        "bandwidth_mbps": random.randint(1, 4) if is_hard else random.randint(4, 20),
        "lifetime_s": round(_MIN_LIFETIME_S + random.expovariate(1 / (_MEAN_LIFETIME_S - _MIN_LIFETIME_S)), 1),
        "availability": 1.0 if is_hard else DEFAULT_AVAILABILITY,
    }


class _Tenant(NamedTuple):
    # The mean share of the full rate at the start and at the end of the trace.
    levels: tuple[float, float]
    daily_amplitude: float
    daily_phase: float
    # Of the log of a slice's usage: the standard deviation, and the correlation of consecutive samples.
    volatility: float
    correlation: float
    # The share of that variance which all its slices have in common, and the common noise by sample number.
    common_share: float
    common_noise: dict[int, float]


def _draw_tenant(random: Random, indices: Sequence[int]) -> _Tenant:
    level, correlation = random.uniform(0.08, 0.75), random.uniform(0.6, 0.95)
    final_level = random.uniform(0.08, 0.75) if random.random() < 1 / 3 else level
    return _Tenant(
        (level, final_level),
        random.uniform(0.1, 0.6),
        random.uniform(0, 2 * math.pi),
        random.uniform(0.15, 0.5),
        correlation,
        random.uniform(0, 0.6),
        dict(zip(indices, _draw_autoregression(random, correlation, len(indices)), strict=True)),
    )


def _draw_autoregression(random: Random, correlation: float, count: int) -> list[float]:
    """Return `count` samples of a stationary first-order process with variance 1."""
    value, values = random.gauss(), []
    for _ in range(count):
        value = correlation * value + math.sqrt(1 - correlation**2) * random.gauss()
        values.append(value)
    return values


def assign_tenants(requests: Sequence[SliceRequest], names: Sequence[str], seed: int) -> list[SliceRequest]:
    random = Random(f"tenants {seed}")
    return [SliceRequest.parse(request.model_dump() | {"tenant": random.choice(names)}) for request in requests]


def set_availability(requests: Sequence[SliceRequest], availability: float) -> list[SliceRequest]:
    """Change the availability of the statistical requests."""
    update = {"availability": availability}
    return [request.model_copy(update=update) if request.availability < 1 else request for request in requests]


def add_generated_usage(requests: Sequence[SliceRequest], seed: int) -> list[SliceRequest]:
    """Give each statistical request log-normal usage around its tenant's daily profile. A third of tenants drift."""
    lives = {
        number: compute_sample_indices(request.arrival_s or 0.0, request.lifetime_s)
        for number, request in enumerate(requests)
        if request.availability < 1 and request.lifetime_s
    }
    indices = sorted(set().union(*lives.values()))
    names = {requests[number].tenant for number in lives}
    tenants = {name: _draw_tenant(Random(f"tenant {name} {seed}"), indices) for name in names}
    random, result = Random(f"usage {seed}"), list(requests)
    for number, life in lives.items():
        request = requests[number]
        tenant, scale, samples = tenants[request.tenant], random.lognormvariate(0, 0.2), []
        for index, own_noise in zip(life, _draw_autoregression(random, tenant.correlation, len(life)), strict=True):
            level = tenant.levels[0] + (tenant.levels[1] - tenant.levels[0]) * index / (indices[-1] + 1)
            angle = 2 * math.pi * index * TRACE_INTERVAL_S / _DAY_S + tenant.daily_phase
            noise = tenant.common_share**0.5 * tenant.common_noise[index] + (1 - tenant.common_share) ** 0.5 * own_noise
            share = scale * level * (1 + tenant.daily_amplitude * math.sin(angle)) * math.exp(tenant.volatility * noise)
            samples.append(round(min(share, 1.0) * get_full_mbps(request), 2))
        result[number] = request.model_copy(update={"usage_mbps": samples})
    return result
