"""Builds the meters that limit a slice's traffic, whose bucket size depends on the type of switch."""

from enum import IntEnum, auto
from functools import lru_cache

from ryu_dcbns.openflow.protocol.entries import Meter, build_drop_meter

# TCP reaches half of a meter's rate with a burst of 100 ms, and all of it from about 250 ms.
BURST_DURATION_S = 0.35
# 16 kB: a jumbo frame, or a short train of fragments or segments. A full bucket of every slice can reach a link's
# queue at once, so it is no larger.
MIN_FRAME_BURST_KBIT = 128
# 72 kB: a 64 KiB GSO buffer with its headers, which a meter of the kernel datapath passes or drops whole.
MIN_GSO_BURST_KBIT = 576


class SwitchType(IntEnum):
    """Determines the form of a switch's ingress entries. Open vSwitch has Nicira extensions on both datapaths."""

    STANDARD = auto()
    OVS_USERSPACE = auto()
    OVS_KERNEL = auto()


def compute_burst_kbit(mbps: float, switch_type: SwitchType) -> float:
    min_burst_kbit = MIN_GSO_BURST_KBIT if switch_type is SwitchType.OVS_KERNEL else MIN_FRAME_BURST_KBIT
    return max(mbps * 1000 * BURST_DURATION_S, min_burst_kbit)


def build_slice_meter(meter_id: int, mbps: float, switch_type: SwitchType) -> Meter:
    _, flags, bands = _build_meter_template(mbps, switch_type)
    return Meter(meter_id, flags, bands)


@lru_cache(maxsize=1024)
def _build_meter_template(mbps: float, switch_type: SwitchType) -> Meter:
    return build_drop_meter(0, mbps * 1000, compute_burst_kbit(mbps, switch_type))
