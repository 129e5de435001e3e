"""One switch: its capabilities, its desired entries, and the staged messages that install them."""

from collections.abc import Callable, Iterable

from ryu_dcbns.model.pool import IdAllocator
from ryu_dcbns.openflow.connection.channel import Channel
from ryu_dcbns.openflow.pipeline.tables import SWITCH_METER_COUNT, TABLES
from ryu_dcbns.openflow.protocol import messages
from ryu_dcbns.openflow.protocol.entries import LOCAL_PORT, MAX_PHYSICAL_PORT, Entry, Key, Rule
from ryu_dcbns.openflow.protocol.messages import Message
from ryu_dcbns.openflow.protocol.ownership import METER_IDS, MeterIds
from ryu_dcbns.openflow.protocol.replies import Port
from ryu_dcbns.openflow.reconciler.reported_forms import ReportedForms


class Switch:
    """Persists across connections: entries declared while it is disconnected are installed when it reconnects."""

    def __init__(self, dpid: int) -> None:
        self.dpid = dpid
        self.name = f"{dpid:016x}"
        self.channel: Channel | None = None
        self.ports_up: dict[int, bool] = {}
        self.table_count = self.meter_count = self.failover_group_count = 0
        self.missing_meter_flags: tuple[str, ...] = ()
        self.meter_ids = MeterIds.from_meter_count(METER_IDS.stop)
        self.meter_allocator = IdAllocator()
        self.audit_error: str | None = None
        self.is_responsive = True
        # An audit has read the switch's entries on this connection, so incremental updates are sufficient.
        self.is_synchronized = False
        # The first audit on this connection has finished, repairs included.
        self.is_audited = False

        self.desired_entries: dict[Key, Entry] = {}
        # Installed entries in the controller's id ranges that are not desired.
        self.stale_entries: dict[Key, Entry] = {}
        self.reported_forms = ReportedForms()
        # The running audit's replies are out of date for these keys. `None` while no audit is running.
        self.keys_changed_during_audit: set[Key] | None = None
        self._stages: tuple[list[Message], ...] = ([], [], [], [])
        self._staged_keys: set[Key] = set()

    @property
    def is_usable(self) -> bool:
        return self.is_audited and self.problem is None

    @property
    def problem(self) -> str | None:
        return self.missing_capability or self.audit_error or (None if self.is_responsive else "has stopped answering")

    @property
    def missing_capability(self) -> str | None:
        if not self.meter_count:
            return "has no meters that drop traffic above a rate, so it could not enforce a slice"
        if self.missing_meter_flags:
            return f"has meters without {' or '.join(self.missing_meter_flags)}, which slices require"
        if len(self.meter_ids.ports) < len(self.ports_up) + SWITCH_METER_COUNT:
            return f"has only {self.meter_count} meters, too few for its {len(self.ports_up)} ports"
        if self.table_count < len(TABLES):
            return f"has {self.table_count} flow tables, and the pipeline needs {len(TABLES)}"
        return None

    def set_channel(self, channel: Channel | None) -> None:
        previous, self.channel = self.channel, channel
        self.is_synchronized = self.is_audited = False
        self.is_responsive, self.audit_error, self.keys_changed_during_audit = True, None, None
        self.ports_up, self.stale_entries = {}, {}
        self._stages, self._staged_keys = ([], [], [], []), set()
        if previous:
            previous.close()
            previous.transport.abort()

    def update_port(self, port: Port, deleted: bool = False) -> None:
        if port.number == LOCAL_PORT and port.name.isprintable() and port.name.strip():
            self.name = port.name.strip()
        elif deleted:
            self.ports_up.pop(port.number, None)
        elif port.number <= MAX_PHYSICAL_PORT:
            self.ports_up[port.number] = port.up

    def send(self, *outgoing: Message) -> None:
        if self.channel and self.is_synchronized:
            self.channel.send(outgoing)

    def add_desired_entries(self, entries: Iterable[Entry]) -> None:
        desired_entries, changes = self.desired_entries, []
        for entry in entries:
            key = entry.key
            installed = desired_entries.get(key) or self.stale_entries.pop(key, None)
            desired_entries[key] = entry
            if installed != entry:
                changes.append((key, entry, installed is not None))
        if self.is_synchronized:
            self.stage_writes(changes)
            if self.keys_changed_during_audit is not None:
                self.keys_changed_during_audit.update([key for key, _, _ in changes])

    def remove_desired_entry(self, entry: Entry) -> None:
        # Another owner may have replaced the entry with this key.
        if self.desired_entries.get(entry.key) == entry:
            del self.desired_entries[entry.key]
            self.stage_removal([entry])
            if self.is_synchronized and self.keys_changed_during_audit is not None:
                self.keys_changed_during_audit.add(entry.key)

    def stage_writes(self, changes: Iterable[tuple[Key, Entry, bool]]) -> None:
        """Each change has an entry's key, the entry, and whether the switch has one with that key.

        Meters and groups are written before the rules that reference them.
        """
        stages, staged_keys = self._stages, self._staged_keys
        for key, entry, exists in changes:
            stages[type(entry) is Rule].append(messages.build_add_message(entry, exists=exists))
            staged_keys.add(key)

    def stage_removal(self, entries: Iterable[Entry]) -> None:
        """Rules are deleted first: deleting a meter or group also deletes the rules that reference it."""
        for entry in entries if self.is_synchronized else ():
            self._stages[2 if isinstance(entry, Rule) else 3].append(messages.build_delete_message(entry))
            self._staged_keys.add(entry.key)

    def flush(self, on_done: Callable[[str | None], None]) -> None:
        stages, self._stages = self._stages, ([], [], [], [])
        keys, self._staged_keys = self._staged_keys, set()
        if self.channel and self.is_synchronized:
            self.channel.send_with_barrier(stages, keys, on_done)
        else:
            on_done("is not connected")
