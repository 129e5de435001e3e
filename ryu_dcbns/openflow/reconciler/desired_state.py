"""Desired switch state: each owner declares its entries, and only the difference is sent."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial

from eventlet.event import Event

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.openflow.protocol.entries import Entry
from ryu_dcbns.openflow.reconciler.switch import Switch
from ryu_dcbns.openflow.timers import Timers

Entries = Mapping[int, Sequence[Entry]]


class BarrierFuture:
    """Completes when every switch has replied to the barrier that follows one batch of changes."""

    def __init__(self, switches: list[Switch], timers: Timers) -> None:
        self._pending_switches = set(switches)
        self._timers = timers
        self._error: str | None = None
        self._done = Event()
        for switch in switches:
            switch.flush(partial(self._handle_reply, switch))

    @property
    def is_sent(self) -> bool:
        return not any(switch.channel and switch.channel.has_pending_changes for switch in self._pending_switches)

    def wait(self, timeout_s: float) -> str | None:
        """Return `None` once every switch has confirmed, or else the first error."""
        if self._pending_switches:
            self._timers.schedule(timeout_s, partial(self._handle_timeout, timeout_s))
            self._done.wait()
        return self._error

    def _handle_reply(self, switch: Switch, error: str | None) -> None:
        if switch in self._pending_switches:
            self._pending_switches.remove(switch)
            if error and not self._error:
                self._error = f"switch {switch.name} {error}"
            if not self._pending_switches:
                self._done.send()

    def _handle_timeout(self, timeout_s: float) -> None:
        for switch in list(self._pending_switches):
            self._handle_reply(switch, f"did not confirm within {timeout_s:g} s")


class FlowReconciler:
    def __init__(self, timers: Timers) -> None:
        self.timers = timers
        self.switches: dict[int, Switch] = {}
        # Incremented for each switch in each flush.
        self.change_count = 0
        self._entries_by_owner: dict[Hashable, Entries] = {}
        self._changed_switches: dict[int, Switch] = {}
        self._dpids_with_writes: set[int] = set()

    def get_switch(self, dpid: int) -> Switch:
        if dpid not in self.switches:
            self.switches[dpid] = Switch(dpid)
        return self.switches[dpid]

    def is_up(self, switch_port: SwitchPort) -> bool:
        switch = self.get_switch(switch_port.dpid)
        return switch.is_usable and switch.ports_up.get(switch_port.port, False)

    def set_desired_entries(self, owner: Hashable, entries: Entries) -> None:
        """Replace the entries of `owner`. The caller must flush the changes before it yields."""
        previous = self._entries_by_owner.pop(owner, None)
        if entries:
            self._entries_by_owner[owner] = entries
        for dpid, new_entries in entries.items():
            if new_entries and not (previous and new_entries == previous.get(dpid)):
                switch = self._changed_switches[dpid] = self.get_switch(dpid)
                self._dpids_with_writes.add(dpid)
                switch.add_desired_entries(new_entries)
        for dpid, old_entries in previous.items() if previous else ():
            if old_entries and old_entries != (new_entries := entries.get(dpid, ())):
                switch = self._changed_switches[dpid] = self.get_switch(dpid)
                kept_keys = {entry.key for entry in new_entries}
                for entry in old_entries:
                    if entry.key not in kept_keys:
                        switch.remove_desired_entry(entry)

    def flush_changes(self, *, wait_for_removals: bool = True) -> BarrierFuture:
        """Send the staged changes.

        Without `wait_for_removals`, the future ignores switches that only lose entries, so that a slice can be moved
        off a failed switch.
        """
        changed_switches, dpids_with_writes, self._changed_switches, self._dpids_with_writes = (
            self._changed_switches,
            self._dpids_with_writes,
            {},
            set(),
        )
        self.change_count += len(changed_switches)
        if not wait_for_removals and len(dpids_with_writes) < len(changed_switches):
            for dpid in changed_switches.keys() - dpids_with_writes:
                changed_switches.pop(dpid).flush(lambda error: None)
        return BarrierFuture(list(changed_switches.values()), self.timers)
