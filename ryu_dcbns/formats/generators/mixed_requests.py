"""A mix of eMBB, uRLLC and mMTC chains, and phases between which its load, hot spots and shares shift."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import NamedTuple

from ryu_dcbns.formats.generators.graph_requests import draw_lifetime_s
from ryu_dcbns.formats.generators.networks import Fields, IntRange
from ryu_dcbns.model.request import SLICE_TYPES

# By type, the ranges of the function count, the cores per function, bandwidth_mbps and max_rtt_ms.
_RANGES = {
    "embb": ((2, 4), (4, 12), (20, 60), (12, 30)),
    "urllc": ((1, 2), (2, 6), (5, 15), (1.5, 4)),
    "mmtc": ((2, 4), (2, 10), (1, 5), (30, 100)),
}
_TYPE_SHARES = 0.4, 0.3, 0.3
_PHASE_REQUEST_COUNTS = 400, 1000
_PHASE_LOAD_FACTORS = 0.4, 1.6
# The sum of the parameters of the Dirichlet distribution of a phase's type shares.
_TYPE_CONCENTRATION = 3.0
# This share of the sources is hot in a phase, and sends up to this share of its requests on top of its usual one.
_HOT_SOURCE_SHARE, _MAX_HOT_REQUEST_SHARE = 0.2, 0.4


class Phase(NamedTuple):
    request_count: int
    load_factor: float
    draw_request: Callable[[Random, list[str]], Fields]


def draw_cores(random: Random, functions: IntRange, cores: IntRange) -> list[int]:
    return [random.randint(*cores) for _ in range(random.randint(*functions))]


def draw_mixed_request(random: Random, sources: list[str], type_weights: Sequence[float] = _TYPE_SHARES) -> Fields:
    (slice_type,) = random.choices(SLICE_TYPES, type_weights)
    functions, cores, mbps, rtt_ms = _RANGES[slice_type]
    source, *others = random.sample(sources, min(2, len(sources)))
    return {
        "type": slice_type,
        "source": source,
        "destination": others[0] if others and slice_type == "embb" and random.random() < 0.5 else None,
        "cpu": draw_cores(random, functions, cores),
        "bandwidth_mbps": random.randint(*mbps),
        "max_rtt_ms": round(random.uniform(*rtt_ms), 1),
        "max_links": 12,
        "lifetime_s": draw_lifetime_s(random, 59),
    }


def draw_shifted_phase(random: Random, sources: list[str]) -> Phase:
    """Return a phase of mixed requests that is independent of the one before it."""
    type_weights = [random.gammavariate(_TYPE_CONCENTRATION * share, 1) for share in _TYPE_SHARES]
    hot_sources = random.sample(sources, math.ceil(_HOT_SOURCE_SHARE * len(sources)))
    return Phase(
        random.randint(*_PHASE_REQUEST_COUNTS),
        math.exp(random.uniform(*map(math.log, _PHASE_LOAD_FACTORS))),
        partial(_draw_shifted_request, type_weights, hot_sources, random.uniform(0, _MAX_HOT_REQUEST_SHARE)),
    )


def _draw_shifted_request(
    type_weights: Sequence[float], hot_sources: list[str], hot_share: float, random: Random, sources: list[str]
) -> Fields:
    fields = draw_mixed_request(random, sources, type_weights)
    if random.random() < hot_share and (source := random.choice(hot_sources)) != fields["destination"]:
        fields["source"] = source
    return fields
