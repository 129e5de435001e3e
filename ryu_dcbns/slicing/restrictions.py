"""The nodes and links that a slice must stay off: drained ones, its `avoid`, and those of a disjoint slice."""

import difflib
from collections.abc import Container, Iterable, Iterator
from typing import Literal, NamedTuple

from ryu_dcbns.model.embedding import Embedding
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.model.view import SwitchTopology
from ryu_dcbns.slicing.load_index import NO_CHANGES, WhatIf
from ryu_dcbns.slicing.table import SliceTable

type ElementKind = Literal["link", "node"]


class Exclusion(NamedTuple):
    nodes: set[str]
    links: set[str]

    def list_all_links(self, topology: Topology) -> set[str]:
        """Return `links` and every link at one of `nodes`."""
        links = set(self.links)
        for node in self.nodes & topology.node_index.keys():
            arcs = slice(*topology.arc_start[topology.node_index[node] :][:2])
            links.update(map(topology.link_ids.__getitem__, topology.arc_link[arcs].tolist()))
        return links


class Restrictions:
    def __init__(self, table: SliceTable) -> None:
        self._table = table
        self.drained = Exclusion(set(), set())
        # By slice id: the slices whose `disjoint_from` names it. The constraint binds both sides.
        self._dependent_ids: dict[str, set[str]] = {}
        self._peer_ids: dict[str, set[str]] = {}

    def applies_to(self, slice_: Slice) -> bool:
        request, (nodes, links) = slice_.spec.request, self.drained
        return bool(nodes or links or request.avoid or request.disjoint_from) or slice_.id in self._dependent_ids

    def register_slice(self, slice_: Slice) -> None:
        """Call for each version that has `disjoint_from`."""
        peer_id = slice_.request.disjoint_from
        assert peer_id
        self._dependent_ids.setdefault(peer_id, set()).add(slice_.id)
        self._peer_ids.setdefault(slice_.id, set()).add(peer_id)

    def unregister_slice(self, slice_id: str) -> None:
        for peer_id in self._peer_ids.pop(slice_id, ()):
            self._dependent_ids[peer_id].remove(slice_id)
            if not self._dependent_ids[peer_id]:
                del self._dependent_ids[peer_id]

    def get_requested_exclusion(self, slice_: Slice, what_if: WhatIf = NO_CHANGES) -> Exclusion:
        """Return what `avoid` and `disjoint_from` exclude."""
        avoided = set(slice_.request.avoid or ())
        peers = self._iterate_peer_embeddings(slice_, what_if)
        return Exclusion(avoided, avoided.union(*(route.links for embedding in peers for route in embedding.routes)))

    def get_exclusion(self, slice_: Slice, exempt_nodes: Iterable[str], what_if: WhatIf) -> Exclusion:
        """Return what a new route stays off. A drain of one of `exempt_nodes` does not count."""
        nodes, links = self.get_requested_exclusion(slice_, what_if)
        return Exclusion(nodes | self.drained.nodes.difference(exempt_nodes), links | self.drained.links)

    def describe_drained_use(self, embedding: Embedding | None) -> str | None:
        """Name a drained link or node that `embedding` uses."""
        nodes, links = self.drained
        if not (embedding and (nodes or links) and embedding.uses_any(nodes, links)):
            return None
        if used_links := links.intersection(link for route in embedding.routes for link in route.links):
            return f"link {min(used_links)} is drained"
        return f"node {min(node for node in nodes if embedding.uses_any({node}, set()))} is drained"

    def check_names(
        self, draft: Slice, previous: Slice | None, topology: SwitchTopology, peers: Container[str]
    ) -> None:
        """Raise `InvalidInputError` for a newly given name that is unknown. `peers` are being created with `draft`."""
        request, old = draft.request, previous.request if previous else None
        for name in set(request.via or ()).difference((old and old.via) or ()):
            if problem := describe_unknown_element(topology, name, "node"):
                raise InvalidInputError(f"via: {problem}")
        for name in set(request.avoid or ()).difference((old and old.avoid) or ()):
            if problem := describe_unknown_element(topology, name, "node", "link"):
                raise InvalidInputError(f"avoid: {problem}")
        for node_id, node in get_endpoint_nodes(draft).items():
            if node in (request.avoid or ()):
                raise InvalidInputError(f"avoid: endpoint {node_id} is on node {node}")
        peer_id = request.disjoint_from
        if peer_id and peer_id == draft.id:
            raise InvalidInputError("disjoint_from names the slice itself")
        is_new_peer = peer_id and not (old and old.disjoint_from == peer_id)
        if is_new_peer and peer_id not in self._table.entries and peer_id not in peers:
            raise InvalidInputError(f"disjoint_from: there is no slice {peer_id!r}")

    def _iterate_peer_embeddings(self, slice_: Slice, what_if: WhatIf) -> Iterator[Embedding]:
        peer_ids = {slice_.request.disjoint_from or "", *self._dependent_ids.get(slice_.id, ())}
        for entry in filter(None, map(self._table.entries.get, peer_ids)):
            yield from filter(None, (entry.slice.embedding, entry.pending and entry.pending.slice.embedding))
        yield from (
            plan.slice.embedding for plan in what_if.added if plan.slice.id in peer_ids and plan.slice.embedding
        )


def get_endpoint_nodes(slice_: Slice) -> dict[str, str]:
    """Return the node of each of `slice_.spec.endpoints`."""
    hosts, endpoints = slice_.hosts, slice_.spec.endpoints
    return {key: hosts[key].node if key in hosts else name for key, name in endpoints.items()} if hosts else endpoints


def describe_unknown_element(switch_topology: SwitchTopology, name: str, *kinds: ElementKind) -> str | None:
    """Return `None` if `name` is a node or link of `kinds`, whether it is up or down."""
    topology, names = switch_topology.topology, list[str]()
    if ("node" in kinds and name in topology.node_index) or ("link" in kinds and name in topology.link_index):
        return None
    if "node" in kinds:
        names += (*topology.node_ids, *(node.id for node in switch_topology.down_nodes))
    if "link" in kinds:
        names += (*topology.link_ids, *(edge.id for edge in switch_topology.down_edges if edge.id))
    if name in names:
        return None
    reversed_name = "-".join(name.split("-")[::-1])
    close = [reversed_name] if reversed_name in names else difflib.get_close_matches(name, names, n=1)
    return f"there is no {' or '.join(kinds)} {name!r:.210}" + (f"; did you mean {close[0]!r}?" if close else "")
