"""Warnings that a slice or a rejection rests on a value that the network file does not state."""

import click

from ryu_dcbns.cli.tables import Document, get_max_rtt_ms

MAX_LISTED = 8


def print_slice_assumptions(slices: list[Document], network: Document) -> None:
    """Warn on stderr of each assumed value in `network` on which the SLA of one of `slices` depends."""
    # Each path or tree's links, with its delay bound.
    routes: list[tuple[list[str], float | None]] = []
    function_nodes: set[str] = set()
    for slice_ in slices:
        if "node_mapping" in slice_:
            for index, (primary, backup) in enumerate(zip(slice_["link_ids"], slice_["backup_link_ids"], strict=True)):
                routes.append((primary + backup, get_max_rtt_ms(slice_, index)))
            function_nodes.update(slice_["node_mapping"][node["id"]] for node in slice_["nodes"] or () if node["cpu"])
        else:
            routes += [(path["route_links"], slice_["max_rtt_ms"]) for path in (slice_, *slice_["backup"])]
            function_nodes.update(slice_["function_nodes"])
    links = {link for route, _ in routes for link in route}
    delay_bounded_links = {link for route, max_rtt_ms in routes if max_rtt_ms is not None for link in route}
    _print_assumed(network["edges"], links, "bandwidth_mbps")
    _print_assumed(network["edges"], delay_bounded_links, "delay_ms")
    _print_assumed(network["nodes"], function_nodes, "cpu")


def print_rejection_assumptions(rejection: Document, network: Document) -> None:
    """Warn on stderr of each assumed capacity among the bottlenecks that `rejection` names."""
    _print_assumed(network["edges"], set(rejection.get("links", ())), "bandwidth_mbps")
    _print_assumed(network["nodes"], set(rejection.get("nodes", ())), "cpu")


def _print_assumed(items: list[Document], ids: set[str], field: str) -> None:
    if values := [
        f"{item['id']} ({item[field]:g})" for item in items if item["id"] in ids and field in item["assumed"]
    ]:
        listed = ", ".join(values[:MAX_LISTED]) + f" and {len(values) - MAX_LISTED} more" * (len(values) > MAX_LISTED)
        click.echo(f"Warning: {field} is assumed for {listed}. State it in the network file (DCBNS_NETWORK).", err=True)
