"""The ranges of cookies, meter ids, group ids and conntrack zones that this app owns. It modifies no others."""

from typing import NamedTuple

COOKIE = 0xDCB5 << 48
COOKIE_MASK = 0xFFFF << 48
# Of the flows that a switch learns by itself. They are deleted with the rule that learns them, and never audited.
LEARNED_COOKIE = 0xDCB6 << 48
# The low bits of the cookie hold the allocation id in a slice's own rules, and zero in all other rules.
ALLOCATION_IDS = range(1, 2**19)
GROUPS_PER_ALLOCATION = 2**11
GROUP_IDS = range(0x4000_0000, 0x8000_0000)
METER_IDS = range(50_000, 100_000)
CONNTRACK_ZONES = range(0xC000, 0xFFFF)

# The share of a switch's meter ids that is set aside for its ports, and the minimum number.
_PORT_METER_DIVISOR, _MIN_PORT_METER_COUNT = 10, 64


class MeterIds(NamedTuple):
    """A switch's meter ids. `ports` starts with the switch-wide meters, followed by those of its ports."""

    ports: range
    slices: range

    @classmethod
    def from_meter_count(cls, meter_count: int) -> MeterIds:
        """Use `METER_IDS`, or the upper half of the ids if the switch has too few meters to reach them."""
        ids = METER_IDS if meter_count >= METER_IDS.stop else range(meter_count // 2 + 1, meter_count + 1)
        port_meter_count = min(len(ids) // 2, max(len(ids) // _PORT_METER_DIVISOR, _MIN_PORT_METER_COUNT))
        return cls(ids[:port_meter_count], ids[port_meter_count:])

    def contains_meter(self, meter_id: int) -> bool:
        return self.ports.start <= meter_id < self.slices.stop
