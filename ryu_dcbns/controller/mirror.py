"""Keeps a standby's desired switch entries equal to the stored slices, so that a takeover need not build them."""

from collections.abc import Callable

import eventlet

from ryu_dcbns.model.slice import Slice
from ryu_dcbns.openflow.dataplane import OpenFlowDataplane
lazy from ryu_dcbns.controller.store.postgres import PostgresStore


class SliceMirror:
    """`prepare_graphs` runs in its own task once the store has a graph or multipoint slice, which may need a move."""

    def __init__(self, store: PostgresStore, dataplane: OpenFlowDataplane, prepare_graphs: Callable[[], None]) -> None:
        self._prepare_graphs, self._has_seen_graph = prepare_graphs, False
        self._store, self._dataplane = store, dataplane
        self._slices: dict[str, Slice] = {}
        self._row_versions: dict[str, str] = {}

    def list_slices(self) -> list[Slice]:
        return sorted(self._slices.values(), key=lambda slice_: slice_.created_at)

    def follow_store(self) -> None:
        versions, bodies = self._store.read_changed_slices(self._row_versions)
        changed = [self._store.decode_row(slice_id, body) for slice_id, body in bodies]
        # A new slice may have the address or the labels of a removed one.
        for slice_id in (self._slices.keys() - versions.keys()).union(slice_.id for slice_ in changed):
            if previous := self._slices.pop(slice_id, None):
                self._dataplane.finalize_install(previous.address, None)
        for slice_ in changed:
            self._slices[slice_.id] = slice_
            self._dataplane.restore(slice_)
        self._row_versions = versions
        if not (self._has_seen_graph or all(slice_.request.is_chain for slice_ in changed)):
            self._has_seen_graph = True
            eventlet.spawn_n(self._prepare_graphs)

    def hand_over(self, kept_slices: list[Slice]) -> None:
        """Leave only `kept_slices` declared. Their new owner is the slice manager."""
        missing = [slice_ for slice_ in kept_slices if self._slices.get(slice_.id) is not slice_]
        for slice_ in kept_slices:
            if self._slices.get(slice_.id) is slice_:
                del self._slices[slice_.id]
        for slice_ in self._slices.values():
            self._dataplane.finalize_install(slice_.address, None)
        for slice_ in missing:
            self._dataplane.restore(slice_)
        self._slices, self._row_versions = {}, {}
