"""Migrations of stored slices. Each maps the JSON of one format to that of the next, and uses no model class."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

type Record = dict[str, Any]


def migrate_format_1(old: Record) -> Record:
    """Format 1 has hosts and hops as positional arrays, and the route as one walk."""
    placement, allocation = old["placement"], old["wiring"]
    unchanged = ("id", "request", "address", "created_at", "rtt_ms", "state", "reason", "moves")
    return {
        **{name: old[name] for name in unchanged},
        **({"unconfirmed_in": old["unconfirmed_in"]} if "unconfirmed_in" in old else {}),
        "hosts": {"source": _convert_host(old["source"]), "destination": _convert_host(old["far_end"])},
        "embedding": placement and _split_route(placement, old["request"]["destination"] is not None),
        "allocation": allocation and _convert_allocation(allocation),
        "excluded_links": [],
        "excluded_until": 0.0,
    }


def _convert_host(host: list[Any]) -> Record:
    name, ip, mac, node, (dpid, port), role = host
    return {"name": name, "ip": ip, "mac": mac, "node": node, "dpid": dpid, "port": port, "role": role}


def _convert_allocation(wiring: Record) -> Record:
    fields = ("link", "tail_dpid", "tail_port", "head_dpid", "head_port", "tag", "return_tag")

    def convert_hops(hops: list[Any]) -> list[Record]:
        return [dict(zip(fields, (link, *tail, *head, *tags), strict=True)) for link, tail, head, *tags in hops]

    return {
        "number": wiring["number"],
        "source_meter_id": wiring["source_meter"],
        "destination_meter_id": wiring["far_meter"],
        "segments": [
            {"primary": convert_hops(primary), "backup": convert_hops(backup)} for primary, backup in wiring["legs"]
        ],
    }


def _split_route(placement: Record, has_destination: bool) -> Record:
    route, links, offsets = placement["route"], placement["route_links"], [0]
    node_mapping = {"source": route[0]}
    for index, node in enumerate(placement["function_nodes"]):
        node_mapping[f"function{index}"] = node
        offsets.append(route.index(node, offsets[-1]))
    if has_destination:
        node_mapping["destination"] = route[-1]
        offsets.append(len(links))
    paths = [{"nodes": route[start : end + 1], "links": links[start:end]} for start, end in pairwise(offsets)]
    protected = [index for index, path in enumerate(paths) if path["links"] and placement["backup"]]
    backups = {
        index: {"nodes": nodes, "links": links}
        for index, (nodes, links) in zip(protected, placement["backup"], strict=True)
    }
    return {"node_mapping": node_mapping, "link_mapping": paths, "backups": backups}


def migrate_format_2(old: Record) -> Record:
    """Format 2 has only chains between hosts, each with the labels of its one connection."""
    allocation = old["allocation"]
    labels = allocation and {
        "number": allocation["number"],
        "meter_ids": [allocation["source_meter_id"], allocation["destination_meter_id"]],
        "segments": allocation["segments"],
        "receive_meters": [],
        "group_bits": {},
    }
    hosts = {key: host | {"vlan": 0} for key, host in old["hosts"].items()}
    return old | {"hosts": hosts, "allocation": labels and [labels]}


# By the format that each reads. The learning table is the same in all formats.
MIGRATIONS: dict[int, Callable[[Record], Record]] = {1: migrate_format_1, 2: migrate_format_2}
