"""Server-sent events."""

from collections import Counter
from collections.abc import Iterator

import falcon
from pydantic_core import to_json

from ryu_dcbns.api.middleware import CALLER_KEY
from ryu_dcbns.controller.event_log import filter_events
from ryu_dcbns.controller.service import Controller
from ryu_dcbns.model.tenant import Tenant

MAX_STREAMS = 100
MEASUREMENT_INTERVAL_S = 1.0


class EventStream:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        # By tenant, so that none can use up the others' streams. The operator is `None`.
        self._open_stream_counts: Counter[str | None] = Counter()

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        caller = request.env.get(CALLER_KEY)
        if self._open_stream_counts[caller and caller.name] >= MAX_STREAMS:
            raise falcon.HTTPTooManyRequests(description=f"at most {MAX_STREAMS} event streams may be open")
        last_number, last_event_id = self._controller.event_log.last_number, request.get_header("Last-Event-ID") or ""
        cursor = int(last_event_id) if last_event_id.isdecimal() and len(last_event_id) < 20 else last_number
        if cursor > last_number:
            cursor = 0  # This log did not issue the id, so the client has seen none of its events.
        response.content_type = "text/event-stream"
        response.cache_control = ["no-store"]
        response.stream = self._generate_messages(cursor, caller)

    def _generate_messages(self, cursor: int, caller: Tenant | None = None) -> Iterator[bytes]:
        controller, measured_at = self._controller, 0.0
        table, sla = controller.manager.table, controller.manager.sla
        self._open_stream_counts[caller_name := caller.name if caller else None] += 1
        try:
            while caller is None or controller.tenants.has_valid_token(caller):
                # Sent even when empty: the write detects a disconnected client.
                if not measured_at <= (now := controller.wall_clock()) < measured_at + MEASUREMENT_INTERVAL_S:
                    slices = (
                        table.entries[slice_id].slice for slice_id in sla.list_measured_since(min(measured_at, now))
                    )
                    health_by_id = {
                        slice_.id: sla.get_health(slice_)
                        for slice_ in slices
                        if caller is None or slice_.request.tenant == caller.name
                    }
                    yield b"event: measured\ndata: %b\n\n" % to_json({"at": now, "slices": health_by_id})
                    measured_at = now
                if events := controller.event_log.get_events_after(
                    cursor, max(0.01, measured_at + MEASUREMENT_INTERVAL_S - controller.wall_clock())
                ):
                    cursor = events[-1].number
                    if events := filter_events(events, caller.name) if caller else events:
                        yield b"".join(
                            b"id: %d\nevent: %b\ndata: %b\n\n" % (e.number, e.kind.encode(), to_json(e)) for e in events
                        )
        finally:
            self._open_stream_counts[caller_name] -= 1
