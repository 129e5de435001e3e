"""Prints slices as text tables."""

from collections.abc import Iterator
from typing import Any
lazy from datetime import datetime

import click

from ryu_dcbns.cli.events import format_local_time, print_events
from ryu_dcbns.cli.output import format_percent, print_table

Document = dict[str, Any]
DIRECTIONS = ("forward", "reverse")


def _format_route(nodes: list[str]) -> str | None:
    return " > ".join(nodes) or None


def _format_mapping(route: list[Any]) -> str | None:
    """Format a path, which is a list of nodes, or a tree, which is a list of (parent, child) pairs."""
    paths = [route] if route and isinstance(route[0], str) else route
    return ", ".join(" > ".join(path) for path in paths) or None


def _format_match(match: Document | None) -> str | None:
    return ",".join(f"{name}={value}" for name, value in (match or {}).items() if value is not None) or None


def _format_endpoint(endpoint: str | Document | None) -> str | None:
    return "{node}:{port}.{vlan}".format_map(endpoint) if isinstance(endpoint, dict) else endpoint


def _format_rates(link: Document) -> str:
    return " / ".join(f"{link[field]:g}" for field in ("bandwidth_mbps", "reverse_bandwidth_mbps") if link.get(field))


def _format_ratio(ratio: float) -> str:
    return f"{100 * ratio:.6g}%"


def _format_start(slice_: Document) -> str | None:
    return slice_.get("start_at") and format_local_time(datetime.fromisoformat(slice_["start_at"]).timestamp())


def _get_measured_mbps(health: Document) -> float:
    return max(health[direction]["rate_mbps"] for direction in DIRECTIONS)


def _summarize_slice(slice_: Document) -> dict[str, object]:
    if "route" in slice_:
        rate, ends = _format_rates(slice_), [_format_endpoint(slice_["source"]), slice_["server_name"]]
        route = _format_route(slice_["route"])
    else:
        first, *others = [host["name"] for host in slice_["hosts"].values()] or [None]
        rate = _format_rates(max(slice_["links"] or [slice_], key=lambda link: link.get("bandwidth_mbps", 0)))
        ends = [first, ",".join(map(str, others)) or None]
        link_count = len({link for links in slice_["link_ids"] for link in links})
        route = f"{_get_shape(slice_)} on {link_count} links"
    return {
        "ID": slice_["id"],
        "TENANT": slice_.get("tenant"),
        "TYPE": slice_["type"],
        "STATE": slice_["state"],
        "STARTS": _format_start(slice_) if slice_["state"] == "scheduled" else None,
        "SLA": slice_["promise"]["status"],
        "MBIT/S": rate or None,
        "MEASURED": _get_measured_mbps(slice_["promise"]),
        "AVAILABILITY": _format_availability(slice_),
        "SOURCE": ends[0],
        "DESTINATION": ends[1],
        "MATCH": _format_match(slice_["match"]),
        "ADDRESS": slice_["address"],
        "ROUTE": slice_["reason"] or route,
    }


def _get_shape(slice_: Document) -> str:
    return "graph" if slice_["nodes"] else slice_["connectivity"] or "any-to-any"


def _format_availability(slice_: Document) -> str | None:
    if "availability" not in slice_:
        return None
    achieved = slice_.get("achieved_availability")
    return _format_ratio(slice_["availability"]) + (
        "" if achieved is None else f" (achieved {_format_ratio(achieved)})"
    )


def print_slices(slices: list[Document]) -> None:
    if not slices:
        click.echo("No slices.")
        return
    rows = list(map(_summarize_slice, slices))
    unused = [name for name in ("TENANT", "STARTS", "AVAILABILITY") if not any(row[name] for row in rows)]
    header = [name for name in rows[0] if name not in unused]
    print_table(header, ([row[name] for name in header] for row in rows))


def print_created(document: Document) -> None:
    for slice_ in document.get("slices", [document]):
        print_slice(slice_)


def _describe_chain(slice_: Document) -> dict[str, object]:
    def format_host(name: str | None, ip: str) -> str:
        return f"{name} ({ip})" if ip else f"{name} (VLAN)"

    rate, reverse_rate = slice_["bandwidth_mbps"], slice_.get("reverse_bandwidth_mbps")
    names = slice_.get("functions") or [""] * len(slice_["cpu"])
    functions = zip(names, slice_["function_nodes"], slice_["cpu"], strict=False)
    return {
        "from": format_host(_format_endpoint(slice_["source"]), slice_["source_ip"]),
        "to": format_host(slice_["server_name"], slice_["server"]),
        "address": slice_["address"],
        "bandwidth": f"{rate:g} Mbit/s " + (f"forward, {reverse_rate:g} reverse" if reverse_rate else "per direction"),
        "route": _format_route(slice_["route"]),
        "backup": ", ".join(str(_format_route(path["route"])) for path in slice_["backup"]),
        "via": ", ".join(slice_.get("via") or ()),
        "VNFs": ", ".join(
            f"{name}{' on ' * bool(name)}{node} ({cores:g} core{'s' * (cores != 1)})" for name, node, cores in functions
        ),
    }


def _describe_graph(slice_: Document) -> dict[str, object]:
    return {
        "connectivity": slice_["endpoints"] and _get_shape(slice_),
        "bandwidth": slice_["endpoints"] and f"{slice_['bandwidth_mbps']:g} Mbit/s per endpoint and direction",
    }


def print_slice(slice_: Document) -> None:
    is_chain, health = "route" in slice_, slice_["promise"]
    bound = "" if slice_["max_rtt_ms"] is None else f" (bound {slice_['max_rtt_ms']:g} ms)"
    rows = {
        "tenant": slice_.get("tenant"),
        "type": slice_["type"],
        "state": slice_["state"] + (f": {slice_['reason']}" if slice_["reason"] else ""),
        **(_describe_chain if is_chain else _describe_graph)(slice_),
        "match": _format_match(slice_["match"]),
        "direct": not slice_["direct"] and "no: only traffic to the slice's address",
        "priority": slice_["priority"],
        "preempt": slice_["preempt"] and "yes",
        "max links": slice_["max_links"] is not None and str(slice_["max_links"]),
        "avoid": ", ".join(slice_.get("avoid") or ()),
        "disjoint from": slice_.get("disjoint_from"),
        "RTT": slice_["rtt_ms"] is not None and f"{slice_['rtt_ms']:g} ms{bound}",
        "max loss": "max_loss" in slice_ and _format_ratio(slice_["max_loss"]),
        "availability": _format_availability(slice_),
        "start": _format_start(slice_),
        "lifetime": slice_["lifetime_s"] and f"{slice_['lifetime_s']:g} s",
        "would preempt": ", ".join(slice_.get("would_evict", ())),
        "SLA": slice_["state"] in ("active", "degraded") and f"{health['status']}: {health['evidence']}",
    }
    print_table(["slice", slice_["id"] or "(dry run)"], (row for row in rows.items() if row[1]))
    if not is_chain:
        _print_section(["VIRTUAL NODE", "ENDPOINT", "CORES", "NODE"], _list_virtual_nodes(slice_))
        _print_section(["VIRTUAL LINK", "MBIT/S", "MAX RTT MS", "ROUTE", "BACKUP LINKS"], _list_virtual_links(slice_))
        _print_section(["CONNECTION", "ADDRESS", "MATCH", "SLA", "MEASURED", "EVIDENCE"], _list_connections(slice_))
    fields = ("id", "name", "node", "cpu", "state", "restarts")
    instances = slice_.get("function_instances", ())
    _print_section(
        ["VNF", "FUNCTION", "NODE", "CORES", "STATE", "RESTARTS"],
        ([each[field] for field in fields] for each in instances),
    )
    heading = "ROUTE" if is_chain else "VNF NODES"
    _print_section(["", "CANDIDATE", "SCORE", "+/-", "RTT MS", heading], _list_candidates(slice_))
    if slice_.get("events"):
        click.echo()
        print_events(slice_["events"], ("kind", "actor", "message"))


def _print_section(header: list[str], rows: Iterator[list[object]]) -> None:
    if listed_rows := list(rows):
        click.echo()
        print_table(header, listed_rows)


def _list_virtual_nodes(slice_: Document) -> Iterator[list[object]]:
    nodes = slice_["nodes"] or [{"id": _format_endpoint(site), "endpoint": site} for site in slice_["endpoints"]]
    for node in nodes:
        name = node["id"] + (f" ({node['function']})" if node.get("function") else "")
        yield [name, _format_endpoint(node["endpoint"]), node.get("cpu"), slice_["node_mapping"].get(node["id"])]


def _list_virtual_links(slice_: Document) -> Iterator[list[object]]:
    for index, link in enumerate(slice_["links"] or [slice_] * bool(slice_["endpoints"])):
        ends = slice_["endpoints"] or (link["source"], link["target"])
        is_placed = bool(slice_["link_mapping"])
        yield [
            (", " if slice_["endpoints"] else " - ").join(str(_format_endpoint(end)) for end in ends),
            _format_rates(link),
            get_max_rtt_ms(slice_, index),
            _format_mapping(slice_["link_mapping"][index]) if is_placed else None,
            ", ".join(slice_["backup_link_ids"][index]) or None if is_placed else None,
        ]


def _name_connection(connection: Document) -> str:
    return (
        f"{connection['source']} - {connection['target']}" if connection["target"] else f"from {connection['source']}"
    )


def _list_connections(slice_: Document) -> Iterator[list[object]]:
    measured = {(each["link"], each["source"]): each for each in slice_["promise"]["connections"]}
    for connection in slice_.get("connections", ()):
        health = measured.get((connection["link"], connection["source"]))
        yield [
            _name_connection(connection),
            connection["address"],
            _format_match(connection["match"]),
            connection["status"],
            health and _get_measured_mbps(health),
            health and health["evidence"],
        ]


def get_max_rtt_ms(slice_: Document, link_index: int) -> float | None:
    max_rtt_ms = slice_["links"][link_index]["max_rtt_ms"] if slice_["links"] else None
    return slice_["max_rtt_ms"] if max_rtt_ms is None else max_rtt_ms


def _list_candidates(slice_: Document) -> Iterator[list[object]]:
    """A failover needs no decision, so the chosen candidate is marked only while the slice is on it."""
    field = "route" if "route" in slice_ else "link_mapping"
    for candidate in slice_.get("candidates", ()):
        yield [
            "*" * (candidate["chosen"] and candidate[field] == slice_[field]),
            *(candidate[name] for name in ("kind", "score", "uncertainty", "rtt_ms")),
            _format_route(candidate["route"]) or ", ".join(candidate["function_nodes"]) or None,
        ]


def print_trace(slice_: Document) -> None:
    health = slice_["promise"]
    click.echo(f"{slice_['id']}: {health['status']}: {health['evidence']}")
    if "route" in slice_:
        _print_hops(health, slice_["route"], slice_["route_links"])
        return
    for connection in health["connections"]:
        click.echo(f"\n{_name_connection(connection)}: {connection['status']}: {connection['evidence']}")
        _print_hops(connection, [], [])


def _print_hops(health: Document, route: list[str], route_links: list[str]) -> None:
    """Without `route`, print only the hops that were counted."""
    if health["rtt_ms"] is not None:
        click.echo(f"RTT by probe: {health['rtt_ms']:g} ms")
    for direction, step in zip(DIRECTIONS, (1, -1), strict=True):
        stats, nodes = health[direction], route[::step]
        if not (route or stats["hops"] or stats["rate_mbps"]):
            continue
        click.echo(
            f"\n{direction}: {stats['rate_mbps']:g} Mbit/s admitted, {stats['over_rate_mbps']:g} dropped by the meter"
        )
        counts = [[hop["link"], hop["packets"], format_percent(hop["loss"])] for hop in stats["hops"]]
        if not route:
            if counts:
                print_table(["LINK", "PACKETS", "LOSS"], counts)
            continue
        counts = [row for row in counts if row[0] in route_links] or [
            [link, None, None] for link in route_links[::step]
        ]
        hops = zip(nodes, nodes[1:], counts, strict=False)
        print_table(["FROM", "TO", "LINK", "PACKETS", "LOSS"], ([tail, head, *row] for tail, head, row in hops))
