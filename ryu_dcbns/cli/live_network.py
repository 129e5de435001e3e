"""`dcbns network show`, `drain` and `undrain`."""

import sys
from typing import Any
from urllib.parse import quote

import click

from ryu_dcbns.cli.connect import pass_client
from ryu_dcbns.cli.output import format_percent, json_option, print_table
from ryu_dcbns.cli.responses import print_response
from ryu_dcbns.client import Client

type Document = dict[str, Any]


def _format_value(item: Document, field: str) -> str:
    value = item[field]
    return (value if isinstance(value, str) else f"{value:g}") + "*" * (field in item["assumed"])


def _format_state(item: Document, state: str) -> str:
    return state if not item["drained"] else "drained" if state == "up" else f"{state}, drained"


def _print_network(network: Document) -> None:
    nodes, edges, hosts = network["nodes"], network["edges"], network["hosts"]
    down_count = len(network["down_nodes"]) + len(network["down_edges"])
    counts = f"{len(nodes)} switches, {len(edges)} links, {len(hosts)} hosts" + f", {down_count} down" * bool(
        down_count
    )
    click.echo(f"{counts}; network state {network['state']}\n")
    node_rows = [
        [
            node["id"],
            _format_value(node, "tier"),
            _format_value(node, "cpu"),
            node["free_cpu"],
            _format_state(node, "up"),
        ]
        for node in nodes
    ]
    node_rows += [[node["id"], node["tier"], None, None, _format_state(node, "down")] for node in network["down_nodes"]]
    print_table(["NODE", "TIER", "CPU", "FREE", "STATE"], node_rows)
    click.echo()
    link_rows = [
        [
            *(edge[field] for field in ("id", "source", "target")),
            _format_value(edge, "bandwidth_mbps"),
            *(edge[field] for field in ("free_mbps", "booked_mbps", "forecast_mbps", "used_mbps")),
            _format_value(edge, "delay_ms"),
            format_percent(edge["loss"]),
            _format_state(edge, "up"),
        ]
        for edge in edges
    ]
    link_rows += [
        [edge["id"], edge["source"], edge["target"], *[None] * 7, _format_state(edge, "down")]
        for edge in network["down_edges"]
    ]
    print_table(
        ["LINK", "FROM", "TO", "MBIT/S", "FREE", "BOOKED", "FORECAST", "USED", "DELAY MS", "LOSS", "STATE"], link_rows
    )
    click.echo()
    fields = ("id", "node", "port", "role", "ip", "mac")
    print_table(["HOST", "NODE", "PORT", "ROLE", "IP", "MAC"], ([host[field] for field in fields] for host in hosts))
    if any(item["assumed"] for item in (*nodes, *edges)):
        click.echo("\n* assumed: the network file does not state it")


@click.command("show")
@json_option
@pass_client
def show_network(client: Client, as_json: bool) -> None:
    """Show the live topology, its load, and what is down or drained."""
    print_response(lambda: client.get("/v1/network"), as_json, _print_network)


def _find_resource_path(network: Document, name: str) -> str:
    """Return the API path of a node, or of a link by its id or its ends in either order."""
    node_ids = [node["id"] for node in network["nodes"] + network["down_nodes"]]
    edges = network["edges"] + network["down_edges"]
    link_ids = [edge["id"] for edge in edges if edge["id"] == name] or [
        edge["id"]
        for edge in edges
        if name in ("{source}-{target}".format_map(edge), "{target}-{source}".format_map(edge))
    ]
    if name in node_ids:
        return f"/v1/nodes/{quote(name, safe='')}"
    if len(link_ids) > 1:
        raise click.ClickException(f"{name} is ambiguous; name one of the parallel links {', '.join(link_ids)}")
    if not link_ids:
        raise click.ClickException(f"there is no link or switch {name!r}; dcbns network show lists them")
    return f"/v1/links/{quote(link_ids[0], safe='')}"


def _set_drained(client: Client, name: str, drained: bool, dry_run: bool, as_json: bool) -> Document:
    def print_result(result: Document) -> None:
        action = "drain" if drained else "undrain"
        click.echo(f"Would {action} {result['id']}." if dry_run else f"{action.capitalize()}ed {result['id']}.")
        rows = [[slice_id, "would move" if dry_run else "moved"] for slice_id in result["moved"]]
        if rows := rows + [[each["id"], f"no other route: {each['reason']}"] for each in result["stranded"]]:
            print_table(["SLICE", "OUTCOME"], rows)

    def patch_resource() -> Document:
        path = _find_resource_path(client.get("/v1/network"), name)
        return client.patch(path + "?dry_run=true" * dry_run, {"drained": drained})

    return print_response(patch_resource, as_json, print_result)


@click.command("drain")
@click.argument("name", metavar="LINK|SWITCH")
@click.option("--dry-run", is_flag=True, help="List the slices that would move or have no route, and change nothing.")
@json_option
@pass_client
def drain_resource(client: Client, name: str, dry_run: bool, as_json: bool) -> None:
    """Move slices off a link or switch, make-before-break, and admit none on it.

    Exits with 1 if a slice has no other route.
    """
    if stranded := _set_drained(client, name, True, dry_run, as_json)["stranded"]:
        sys.exit(f"No other route fits {len(stranded)} of the slices.")


@click.command("undrain")
@click.argument("name", metavar="LINK|SWITCH")
@click.option("--dry-run", is_flag=True, help="Check the request, and change nothing.")
@json_option
@pass_client
def undrain_resource(client: Client, name: str, dry_run: bool, as_json: bool) -> None:
    """Return a drained link or switch to service."""
    _set_drained(client, name, False, dry_run, as_json)
