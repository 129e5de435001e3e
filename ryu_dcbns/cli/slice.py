"""`dcbns slice`."""

from pathlib import Path
from typing import Any

import click

from ryu_dcbns.cli import assumptions, tables
from ryu_dcbns.cli.connect import pass_client
from ryu_dcbns.cli.events import fetch_events
from ryu_dcbns.cli.output import json_option
from ryu_dcbns.cli.request_options import build_request, creation_options, drop_unset, mutable_options
from ryu_dcbns.cli.responses import print_response
from ryu_dcbns.client import ApiError, Client, build_slice_path
lazy from ryu_dcbns.formats import read_document
lazy from ryu_dcbns.formats.profiles import apply_profile

HISTORY_LENGTH = 20
# The fields that the API and `show` add to a request.
STATUS_FIELDS = {
    *("state", "reason", "address", "source_ip", "server", "server_name", "created_at", "expires_at", "moves"),
    *("route", "route_links", "function_nodes", "backup", "rtt_ms", "promise", "candidates", "would_evict"),
    *("node_mapping", "link_mapping", "link_ids", "backup_link_ids", "hosts", "connections", "function_instances"),
    *("achieved_availability", "events"),
}
# The fields that `update --unset` removes, by option name.
OPTIONAL_FIELDS = {
    "reverse-bandwidth": "reverse_bandwidth_mbps",
    "max-rtt": "max_rtt_ms",
    "lifetime": "lifetime_s",
    **{
        field.replace("_", "-"): field
        for field in ("max_links", "max_loss", "availability", "start_at", "via", "avoid", "disjoint_from")
    },
}


def _extract_requests(document: Any) -> list[Any]:
    """Return the request bodies in a `--file` document, which may be the `--json` output of `show` or `list`."""
    match document:
        case {"slices": [*slices]} if len(document) == 1:
            return [request for slice_ in slices for request in _extract_requests(slice_)]
        case {"state": _, "route": _} | {"state": _, "node_mapping": _}:
            return [{name: value for name, value in document.items() if name not in STATUS_FIELDS}]
    return [document]


def _post_requests(client: Client, requests: list[Any], dry_run: bool) -> tables.Document:
    """Post `requests` in order, stopping at the first error, and report any assumed capacity that decided one."""
    # Fetched first, so that a failure to fetch it cannot be mistaken for a failure to create a slice.
    network = client.get("/v1/network")
    slices: list[tables.Document] = []
    for index, request in enumerate(requests):
        try:
            response = client.post("/v1/slices?dry_run=true" if dry_run else "/v1/slices", request)
        except ApiError as error:
            assumptions.print_rejection_assumptions(error.body, network)
            if len(requests) > 1:
                click.echo(f"Stopped at slice {index + 1} of {len(requests)}; those before it succeeded.", err=True)
            raise
        slices += response.get("slices", [response])
    assumptions.print_slice_assumptions(slices, network)
    return slices[0] if len(slices) == 1 else {"slices": slices}


@click.group("slice")
def command() -> None:
    """Create, inspect, resize and delete slices."""


@command.command("create")
@creation_options
@click.option(
    "--file",
    type=click.Path(path_type=Path),
    help="JSON or YAML: a chain, graph or multipoint request, an IETF slice service document, "
    "or the output of show --json or list --json.",
)
@click.option("--dry-run", is_flag=True, help="Show the route and the candidates, and change nothing.")
@json_option
@pass_client
def create_slice(client: Client, file: Path | None, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Create a slice between two endpoints, a multipoint slice, or a graph from --file."""
    fields = build_request(options)
    if file and fields:
        raise click.UsageError("give the request either in --file or as options, not both")
    if not (file or "type" in fields):
        raise click.UsageError("give --type (embb, urllc or mmtc) and --source or --endpoints, or --file")
    requests = _extract_requests(read_document(file)) if file else [apply_profile(fields)]
    print_response(lambda: _post_requests(client, requests, dry_run), as_json, tables.print_created)


@command.command("list")
@json_option
@pass_client
def list_slices(client: Client, as_json: bool) -> None:
    """List the slices."""
    print_response(lambda: client.get("/v1/slices"), as_json, lambda document: tables.print_slices(document["slices"]))


@command.command("show")
@click.argument("slice_id", metavar="ID")
@json_option
@pass_client
def show_slice(client: Client, slice_id: str, as_json: bool) -> None:
    """Show a slice, the candidates that the agent scored, and its history."""

    def fetch_slice() -> tables.Document:
        path = build_slice_path(slice_id)
        slice_ = client.get(path) | client.get(f"{path}/decision")
        return slice_ | {"events": fetch_events(client, HISTORY_LENGTH, subject=slice_["id"])}

    print_response(fetch_slice, as_json, tables.print_slice)


@command.command("update")
@click.argument("slice_id", metavar="ID")
@mutable_options
@click.option(
    "--unset",
    multiple=True,
    type=click.Choice(list(OPTIONAL_FIELDS)),
    metavar="OPTION",
    help=f"Remove one of {', '.join(OPTIONAL_FIELDS)}. Repeatable.",
)
@click.option(
    "--file", type=click.Path(path_type=Path), help="JSON or YAML: fields to change, such as a graph's links."
)
@json_option
@pass_client
def update_slice(
    client: Client, slice_id: str, unset: tuple[str, ...], file: Path | None, as_json: bool, **options: Any
) -> None:
    """Resize, extend or reschedule a slice. A reroute is make-before-break."""
    change = drop_unset(options)
    if conflicts := [name for name in unset if OPTIONAL_FIELDS[name] in change]:
        raise click.UsageError(f"give either --{conflicts[0]} or --unset {conflicts[0]}, not both")
    change |= {OPTIONAL_FIELDS[name]: None for name in unset}
    if file and change:
        raise click.UsageError("give the change either in --file or as options, not both")
    if not (file or change):
        raise click.UsageError("give at least one option to change, such as --bandwidth 20")
    body = read_document(file) if file else change
    print_response(lambda: client.patch(build_slice_path(slice_id), body), as_json, tables.print_slice)


@command.command("delete")
@click.argument("slice_ids", metavar="ID...", nargs=-1, required=True)
@json_option
@pass_client
def delete_slices(client: Client, slice_ids: tuple[str, ...], as_json: bool) -> None:
    """Delete slices."""

    def delete_all() -> dict[str, list[str]]:
        paths = {slice_id: build_slice_path(slice_id) for slice_id in slice_ids}
        # GET every slice first, so that an unknown id fails before any slice is deleted.
        for action in (client.get, client.delete):
            for path in paths.values():
                action(path)
        return {"deleted": list(paths)}

    print_response(delete_all, as_json, lambda document: click.echo(f"Deleted {', '.join(document['deleted'])}"))


@command.command("trace")
@click.argument("slice_id", metavar="ID")
@json_option
@pass_client
def trace_slice(client: Client, slice_id: str, as_json: bool) -> None:
    """Show a slice's packet counts and loss per hop."""
    print_response(lambda: client.get(build_slice_path(slice_id)), as_json, tables.print_trace)
