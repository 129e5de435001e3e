"""Default request values for each slice type."""

from typing import Any, NamedTuple


class Profile(NamedTuple):
    sst: int
    bandwidth_mbps: float
    max_rtt_ms: float
    cpu: float


# Small enough for the demo network, and for the capacities assumed without a network file.
PROFILES = {
    "embb": Profile(sst=1, bandwidth_mbps=20, max_rtt_ms=100, cpu=2),
    "urllc": Profile(sst=2, bandwidth_mbps=5, max_rtt_ms=10, cpu=1),
    "mmtc": Profile(sst=3, bandwidth_mbps=1, max_rtt_ms=500, cpu=1),
}


def apply_profile(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` with omitted values taken from the profile of its type. The schema rejects an unknown type.

    A request that states `bandwidth_mbps` does not get the profile's `max_rtt_ms`.
    """
    spelling = str(fields.get("type")).strip().lower()
    profile = next((profile for name, profile in PROFILES.items() if spelling in (name, str(profile.sst))), None)
    filled = dict(fields)
    if profile is None:
        return filled
    if fields.get("bandwidth_mbps") is None:
        filled["bandwidth_mbps"] = profile.bandwidth_mbps
        if fields.get("max_rtt_ms") is None:
            filled["max_rtt_ms"] = profile.max_rtt_ms
    functions = fields.get("functions")
    # The schema has its own default for a named function.
    needs_cpu = isinstance(functions, int) if functions else not (fields.get("destination") or fields.get("endpoints"))
    if needs_cpu and fields.get("cpu") in (None, [], ()):
        filled["cpu"] = profile.cpu
    return filled
