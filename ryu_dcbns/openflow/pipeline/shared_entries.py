"""Reference counts for entries that several owners need, since a switch holds one entry for each key."""

from collections.abc import Hashable, Sequence

from ryu_dcbns.openflow.protocol.entries import Entry, Key
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler

# A datapath id and an entry on that switch.
type SwitchEntry = tuple[int, Entry]


class SharedEntries:
    """An entry stays until its last owner releases it. If owners' versions differ, the newest version is installed.

    Methods only change the desired state; the caller sends it.
    """

    def __init__(self, reconciler: FlowReconciler) -> None:
        self._reconciler = reconciler
        self._entries_by_owner: dict[Hashable, Sequence[SwitchEntry]] = {}
        # For each datapath id and key, the reference count of each version, oldest version first.
        self._reference_counts: dict[tuple[int, Key], dict[Entry, int]] = {}

    def set_entries(self, owner: Hashable, entries: Sequence[SwitchEntry]) -> None:
        """Replace all the shared entries of `owner`."""
        previous_entries = self._entries_by_owner.pop(owner, ())
        if entries:
            self._entries_by_owner[owner] = entries
        for dpid, entry in entries:
            self._add_references(dpid, entry, 1)
        for dpid, entry in previous_entries:
            self._add_references(dpid, entry, -1)

    def add_entries(self, owner: Hashable, entries: Sequence[SwitchEntry]) -> None:
        self.set_entries(owner, [*self._entries_by_owner.get(owner, ()), *entries])

    def _add_references(self, dpid: int, entry: Entry, increment: int) -> None:
        key = (dpid, entry.key)
        counts = self._reference_counts.setdefault(key, {})
        previous_count = counts.get(entry, 0)
        counts[entry] = previous_count + increment
        if previous_count and counts[entry]:
            return
        if not counts[entry]:
            del counts[entry]
        if not counts:
            del self._reference_counts[key]
        self._reconciler.set_desired_entries(("shared", key), {dpid: [next(reversed(counts))]} if counts else {})
