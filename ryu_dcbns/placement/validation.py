"""The check on any solver's embedding. It shares nothing with the searches, and assumes nothing about its input."""

from reprlib import repr as abbreviate

from ryu_dcbns.model.decision import Demand
from ryu_dcbns.model.embedding import Embedding, Path, Route, Tree
from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.model.request import MAX_ROUTE_LINKS
from ryu_dcbns.model.resources import compute_resources
from ryu_dcbns.model.spec import SliceSpec, VirtualLink
from ryu_dcbns.model.topology import Topology


def find_constraint_violation(residual: Residual, demand: Demand, embedding: object) -> str | None:
    """Describe the first constraint of `demand` that `embedding` breaks, or return `None` if it can be reserved."""
    if not isinstance(embedding, Embedding):
        return f"expected an Embedding, got {abbreviate(embedding)}"
    spec, topology = demand.spec, residual.topology
    if violation := _check_nodes(topology, demand, spec, embedding) or _check_routes(topology, demand, spec, embedding):
        return violation
    if exceeded := embedding.find_exceeded_bound(spec, topology):
        constraint, field, value = exceeded
        subject = "the chain" if demand.request.is_chain else describe_link(spec.links[constraint.link_indices[0]])
        unit, bound = "links" if field == "max_links" else "ms", getattr(constraint, field)
        return f"a route of {subject} has {value:g} {unit}, and {field} is {bound:g}"
    shortfall = residual.find_shortfall(compute_resources(spec, embedding))
    return shortfall and f"capacity is exceeded: {shortfall}"


def describe_link(link: VirtualLink) -> str:
    if len(link.members) > 2:
        return "the multipoint link"
    return f"virtual link {link.members[0].node_id}-{link.members[1].node_id}"


def _check_nodes(topology: Topology, demand: Demand, spec: SliceSpec, embedding: Embedding) -> str | None:
    mapping = embedding.node_mapping
    if not isinstance(mapping, dict):
        return f"node_mapping should be a dict, got {abbreviate(mapping)}"
    for node_id in (*spec.endpoints, *spec.functions):
        if node_id not in mapping:
            return f"node_mapping lacks virtual node {node_id}"
        if not isinstance(host := mapping[node_id], str) or host not in topology.node_index:
            return f"virtual node {node_id} is mapped to {abbreviate(host)}, which is not a node of the network"
    if len(mapping) > len(spec.endpoints) + len(spec.functions):
        unknown = next(key for key in mapping if key not in spec.endpoints and key not in spec.functions)
        return f"node_mapping has {abbreviate(unknown)}, which is not a virtual node of the request"
    for node_id, node in demand.endpoint_nodes.items():
        if mapping[node_id] != node:
            return f"endpoint {node_id} is pinned to node {node}, but is mapped to {mapping[node_id]}"
    for node_id, is_allowed in (demand.allowed_nodes or {}).items():
        if not is_allowed[topology.node_index[mapping[node_id]]]:
            return f"function {node_id} is mapped to {mapping[node_id]}, which is not among its allowed nodes"
    occupants: dict[str, str] = {}
    for node_id in spec.functions:
        if (other := occupants.setdefault(mapping[node_id], node_id)) != node_id:
            return f"functions {other} and {node_id} share node {mapping[node_id]}; each needs a node of its own"
    if demand.end_nodes is not None and demand.request.is_chain and demand.destination is None:
        last_node = next(reversed(occupants))
        if not demand.end_nodes[topology.node_index[last_node]]:
            return f"the chain cannot end at node {last_node}, which has no server"
    return None


def _check_routes(topology: Topology, demand: Demand, spec: SliceSpec, embedding: Embedding) -> str | None:
    mapping, routes, backups = embedding
    if not isinstance(routes, tuple) or len(routes) != len(spec.links):
        return f"link_mapping should be a tuple of {len(spec.links)} routes, got {abbreviate(routes)}"
    for link, route in zip(spec.links, routes, strict=True):
        if violation := _check_route(topology, demand.avoid_links, mapping, link, route):
            return f"the route of {describe_link(link)} {violation}"
    if not isinstance(backups, dict):
        return f"backups should be a dict, got {abbreviate(backups)}"
    for index, backup in backups.items():
        if type(index) is not int or not 0 <= index < len(routes):
            return f"backups has the key {abbreviate(index)}, which is not the index of a virtual link"
        link = spec.links[index]
        if not routes[index].links:
            return f"{describe_link(link)} crosses no link, so it cannot have a backup"
        if violation := _check_route(topology, demand.avoid_links, mapping, link, backup):
            return f"the backup of {describe_link(link)} {violation}"
        if shared := set(backup.links).intersection(routes[index].links):
            return f"the backup of {describe_link(link)} shares link {min(shared)} with its primary route"
    for index, link in enumerate(spec.links):
        if link.protected and routes[index].links and index not in backups:
            return f"{describe_link(link)} is protected, but has no backup"
    if demand.request.is_chain and len(embedding.primary_links) > MAX_ROUTE_LINKS:
        return f"the chain has {len(embedding.primary_links)} links, and the limit is {MAX_ROUTE_LINKS}"
    return None


def _check_route(
    topology: Topology, avoid_links: frozenset[str], mapping: dict[str, str], link: VirtualLink, route: Route
) -> str | None:
    """Return the predicate of a sentence about `route`, if it is not a loop-free route between `link`'s members."""
    members = link.members
    expected_type = Path if len(members) == 2 else Tree
    if type(route) is not expected_type:
        return f"should be a {expected_type.__name__}, got {abbreviate(route)}"
    nodes, links = route.nodes, route.links
    if type(nodes) is not tuple or type(links) is not tuple or len(nodes) != len(links) + 1:
        return f"should have a tuple of nodes and a tuple with one link fewer, got {abbreviate(route)}"
    tree = route if isinstance(route, Tree) else None
    if tree and not _has_valid_parents(tree):
        return f"should give each link the index of an earlier node, got {abbreviate(tree.parent_indices)}"
    if not isinstance(nodes[0], str) or nodes[0] != mapping[members[0].node_id]:
        return f"starts at {abbreviate(nodes[0])}, but {members[0].node_id} is on {mapping[members[0].node_id]}"
    link_index, node_ids, get_end = topology.link_index, topology.node_ids, topology.link_ends.item
    for hop, link_id in enumerate(links):
        if not isinstance(link_id, str) or (index := link_index.get(link_id)) is None:
            return f"crosses {abbreviate(link_id)}, which is not a link of the network"
        tail, head = nodes[tree.parent_indices[hop] if tree else hop], nodes[hop + 1]
        one, other = node_ids[get_end(index, 0)], node_ids[get_end(index, 1)]
        if not isinstance(head, str) or not ((tail == one and head == other) or (tail == other and head == one)):
            return f"goes from {tail} to {abbreviate(head)} over link {link_id}, which joins {one} and {other}"
        if link_id in avoid_links:
            return f"crosses link {link_id}, which the slice must avoid"
    if len(links) > 1 and len(set(nodes)) < len(nodes):
        return f"has a loop at node {max(nodes, key=nodes.count)}"
    if tree:
        return _check_leaves(mapping, link, tree)
    if nodes[-1] != mapping[members[1].node_id]:
        return f"ends at {nodes[-1]}, but {members[1].node_id} is on {mapping[members[1].node_id]}"
    return f"has {len(links)} links, and the limit is {MAX_ROUTE_LINKS}" if len(links) > MAX_ROUTE_LINKS else None


def _has_valid_parents(tree: Tree) -> bool:
    parents = tree.parent_indices
    return (
        type(parents) is tuple
        and len(parents) == len(tree.links)
        and all(type(parent) is int and 0 <= parent <= index for index, parent in enumerate(parents))
    )


def _check_leaves(mapping: dict[str, str], link: VirtualLink, tree: Tree) -> str | None:
    for member in link.members:
        if mapping[member.node_id] not in tree.nodes:
            return f"does not reach {member.node_id}, which is on {mapping[member.node_id]}"
    used = {mapping[member.node_id] for member in link.members} | {tree.nodes[i] for i in tree.parent_indices}
    return next((f"has a leaf, {node}, with no member" for node in tree.nodes if node not in used), None)
