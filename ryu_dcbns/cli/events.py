"""`dcbns events`."""

import time
from typing import Any
from urllib.parse import urlencode
lazy from datetime import datetime

import click

from ryu_dcbns.cli.connect import pass_client
from ryu_dcbns.cli.output import json_option, print_table
from ryu_dcbns.cli.request_options import drop_unset, make_parsed_option, parse_time
from ryu_dcbns.cli.responses import print_response
from ryu_dcbns.client import Client

PAGE_SIZE = 1000


def fetch_events(client: Client, limit: int, **filters: object) -> list[dict[str, Any]]:
    """Return the newest `limit` stored events that match `filters`, oldest first."""
    events: list[dict[str, Any]] = []
    while page_size := min(PAGE_SIZE, limit - len(events)):
        query = filters | {"limit": page_size, "before": events[0]["number"] if events else None}
        page = client.get(f"/v1/history?{urlencode(drop_unset(query))}")["events"]
        events[:0] = page
        if len(page) < page_size:
            break
    return events


def format_local_time(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_time))


def print_events(
    events: list[dict[str, Any]], fields: tuple[str, ...] = ("kind", "subject", "actor", "message")
) -> None:
    if not events:
        click.echo("No events.")
        return
    rows = ([format_local_time(event["at"]), *(event[field] for field in fields)] for event in events)
    print_table(["TIME", *map(str.upper, fields)], rows)


def _parse_since(text: str | None) -> float | None:
    """Return a Unix time. An unsigned offset such as 2h is in the past."""
    formatted = parse_time(f"-{text}" if text and text[-1] in "smhd" and text[0].isdigit() else text)
    return datetime.fromisoformat(formatted).timestamp() if formatted else None


@click.command("events")
@click.argument("subject", required=False)
@click.option("--kind", help="Only this kind, such as moved or link_down.")
@make_parsed_option(
    "--since",
    parse=_parse_since,
    expected="a time such as 2030-05-01T09:00, or an age such as 2h",
    metavar="TIME",
    help="Only after 2030-05-01T09:00 (local), or in the last 2h.",
)
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="Only this many of the newest.")
@json_option
@pass_client
def command(client: Client, limit: int, as_json: bool, **filters: object) -> None:
    """List stored events, oldest first: all, or those of SUBJECT, which is a slice, a link or a node."""
    print_response(
        lambda: {"events": fetch_events(client, limit, **filters)},
        as_json,
        lambda document: print_events(document["events"]),
    )
