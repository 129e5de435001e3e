"""Takes a link or a node out of service for maintenance, and puts it back."""

from dataclasses import dataclass

from ryu_dcbns.model.errors import NotFoundError
from ryu_dcbns.slicing.context import Context
from ryu_dcbns.slicing.effects import DrainResult, Plan, PublishEvent, Reply
from ryu_dcbns.slicing.events import SetDrained
from ryu_dcbns.slicing.load_index import WhatIf
from ryu_dcbns.slicing.move_runner import MoveKind, MoveRunner
from ryu_dcbns.slicing.moves import MoveQueue
from ryu_dcbns.slicing.restrictions import describe_unknown_element
from ryu_dcbns.slicing.reversion import Reversion
from ryu_dcbns.slicing.states import REMOVED, STABLE_STATES
from ryu_dcbns.slicing.table import SliceEntry


@dataclass(slots=True)
class _Drain:
    command: SetDrained
    entries: list[SliceEntry]
    # Those of `entries` that were still moving when last checked.
    unsettled: list[SliceEntry]


class DrainManager:
    """A slice that has nowhere to go stays in service where it is, and moves once it can."""

    def __init__(self, context: Context, runner: MoveRunner, moves: MoveQueue, reversion: Reversion) -> None:
        self._context, self._runner, self._moves, self._reversion = context, runner, moves, reversion
        # Each is answered once its moves have finished, so that the operator knows when to unplug.
        self.pending_drains: list[_Drain] = []

    def set_drained(self, command: SetDrained) -> None:
        context, name = self._context, command.id
        drained = context.restrictions.drained.links if command.kind == "link" else context.restrictions.drained.nodes
        was_drained = name in drained
        if not was_drained and (
            problem := describe_unknown_element(context.snapshot.switch_topology, name, command.kind)
        ):
            raise NotFoundError(problem)
        if command.is_drained != was_drained and not command.dry_run:
            kind = "drained" if command.is_drained else "undrained"
            context.effects.append(PublishEvent(kind, name, f"{command.kind} {name} is {kind}", None, command.actor))
        if not command.is_drained:
            if was_drained and not command.dry_run:
                drained.remove(name)
                self._moves.request_retry(is_urgent=True)
                self._reversion.request_reversion(f"{command.kind} {name} is undrained")
            context.effects.append(Reply(command, drain=DrainResult(name, False, [], {})))
            return
        entries = sorted(
            (each for each in context.table.entries.values() if _uses(each, command)), key=lambda each: each.rank
        )
        drained.add(name)
        if command.dry_run:
            try:
                context.effects.append(Reply(command, drain=self._plan_drain(name, entries)))
            finally:
                if not was_drained:
                    drained.remove(name)
            return
        for entry in entries:
            self._moves.enqueue_drain(entry, command.actor)
        self.pending_drains.append(_Drain(command, entries, entries.copy()))

    def reply_to_finished(self) -> None:
        if self._moves.counts[MoveKind.DRAIN]:
            return
        for drain in self.pending_drains.copy():
            while drain.unsettled and _is_settled(drain.unsettled[-1]):
                drain.unsettled.pop()
            drain.unsettled = drain.unsettled or [entry for entry in drain.entries if not _is_settled(entry)]
            if not drain.unsettled:
                self.pending_drains.remove(drain)
                self._context.effects.append(Reply(drain.command, drain=self._summarize_drain(drain)))

    def _summarize_drain(self, drain: _Drain) -> DrainResult:
        result = DrainResult(drain.command.id, True, [], {})
        for entry in drain.entries:
            if entry.state is REMOVED:
                continue
            if _uses(entry, drain.command) or entry.slice.embedding is None:
                result.stranded[entry.slice.id] = (
                    self._runner.stranded.get(entry) or entry.slice.reason or "it did not move"
                )
            else:
                result.moved_ids.append(entry.slice.id)
        return result

    def _plan_drain(self, name: str, entries: list[SliceEntry]) -> DrainResult:
        """Plan each move on the capacity that those before it leave."""
        result, released, plans = DrainResult(name, True, [], {}), set[SliceEntry](), list[Plan]()
        for entry in entries:
            released.add(entry)
            if isinstance(plan := self._runner.plan_drain(entry, WhatIf(released, plans)), Plan):
                plans.append(plan)
                result.moved_ids.append(entry.slice.id)
            else:
                released.remove(entry)
                result.stranded[entry.slice.id] = plan
        return result


def _uses(entry: SliceEntry, command: SetDrained) -> bool:
    names = (set[str](), {command.id}) if command.kind == "link" else ({command.id}, set[str]())
    embeddings = entry.slice.embedding, entry.pending and entry.pending.slice.embedding
    return any(embedding and embedding.uses_any(*names) for embedding in embeddings)


def _is_settled(entry: SliceEntry) -> bool:
    return entry.state in STABLE_STATES or entry.state is REMOVED
