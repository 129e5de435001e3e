"""A request as point-to-point connections, for solvers that find one path at a time."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ryu_dcbns.model.embedding import Embedding, Path, Route, Tree
from ryu_dcbns.model.spec import SliceSpec


class Connection(NamedTuple):
    """A virtual link with two members or, in a multipoint link, its first member and one other."""

    link_index: int
    source: str
    target: str
    bandwidth_mbps: float
    reverse_bandwidth_mbps: float
    # In a chain, these bound all connections together.
    max_rtt_ms: float | None
    max_links: int | None
    protected: bool

    def get_rates(self, is_backup: bool) -> tuple[float, float]:
        """Return what one of its routes reserves each way. A protected primary route takes the higher rate in both."""
        rates = self.bandwidth_mbps, self.reverse_bandwidth_mbps
        return (max(rates), max(rates)) if self.protected and not is_backup else rates


def list_connections(spec: SliceSpec) -> list[Connection]:
    bounds = {index: (rtt_ms, links) for indices, rtt_ms, links in spec.path_constraints for index in indices}
    return [
        Connection(index, first.node_id, target, receive, send, *bounds.get(index, (None, None)), protected)
        for index, ((first, *others), protected, _) in enumerate(spec.links)
        for target, send, receive in others
    ]


def assemble_embedding(
    spec: SliceSpec, node_mapping: Mapping[str, str], paths: Sequence[Path], backups: Mapping[int, Path]
) -> Embedding:
    """Build an embedding from a path for each connection, and backups by connection index."""
    ordered_backups: dict[int, Route] = {index: backups[index] for index in sorted(backups) if backups[index].links}
    if not spec.is_multipoint:
        return Embedding(dict(node_mapping), tuple(paths), ordered_backups)
    backup_tree = {0: _merge_paths(list(backups.values()))} if ordered_backups else {}
    return Embedding(dict(node_mapping), (_merge_paths(paths),), backup_tree)


def _merge_paths(paths: Sequence[Path]) -> Tree:
    """Merge paths that start at one node. Each joins the tree at the last of its nodes that is already in it."""
    indices = {paths[0].nodes[0]: 0}
    links, parent_indices = [], []
    for path in paths:
        junction = max(hop for hop, node in enumerate(path.nodes) if node in indices or not hop)
        for hop in range(junction, len(path.links)):
            links.append(path.links[hop])
            parent_indices.append(indices.get(path.nodes[hop], 0))
            indices[path.nodes[hop + 1]] = len(links)
    return Tree(tuple(indices), tuple(links), tuple(parent_indices))
