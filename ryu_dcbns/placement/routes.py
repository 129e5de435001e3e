"""Candidate routes as the searches write them: a row of integers each.

A row holds the route's length, its first node, the node of each function and then its links, padded with -1.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ryu_dcbns.model.embedding import Path
from ryu_dcbns.model.placement import Placement
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.placement.problem import Ints, Problem

LENGTH, START, FIRST_FUNCTION_COLUMN = 0, 1, 2
_ITEM_SIZE = np.dtype(np.int32).itemsize

# The links of each segment's backup path.
Backup = Sequence[Sequence[int]]


def allocate_rows(problem: Problem, count: int) -> Ints:
    rows = np.empty((count, FIRST_FUNCTION_COLUMN + len(problem.cpu) + problem.max_links), np.int32)
    rows.fill(-1)
    return rows


def trace_nodes(link_ends: Ints, start: int, links: Sequence[int]) -> list[int]:
    nodes = [start]
    for link in links:
        first_end = link_ends.item(link, 0)
        nodes.append(link_ends.item(link, 1) if first_end == nodes[-1] else first_end)
    return nodes


@dataclass(slots=True)
class Routes:
    """Distinct rows, each with the kind of search that found it."""

    rows: Ints
    kinds: Sequence[str]
    functions: int
    backups: Sequence[Backup] = ()

    @classmethod
    def merge_results(cls, problem: Problem, found: Sequence[tuple[str, Ints]]) -> Routes:
        """A route that several searches found has the kind of the first."""
        max_length = 0
        for _, rows in found:
            for index in range(len(rows)):
                max_length = max(max_length, rows.item(index, LENGTH))
        width = FIRST_FUNCTION_COLUMN + len(problem.cpu) + max_length
        kinds: dict[bytes, str] = {}
        row_size = width * _ITEM_SIZE
        for kind, rows in found:
            data = rows[:, :width].tobytes()
            for offset in range(0, len(data), row_size):
                kinds.setdefault(data[offset : offset + row_size], kind)
        distinct = np.ndarray((len(kinds), width), np.int32, bytearray().join(kinds))
        return cls(distinct, list(kinds.values()), len(problem.cpu))

    def __len__(self) -> int:
        return len(self.kinds)

    def split_row(self, index: int) -> tuple[int, list[int], list[int]]:
        """Return a route's first node, function nodes and links."""
        row, first_link = self.rows[index].tolist(), FIRST_FUNCTION_COLUMN + self.functions
        return row[START], row[FIRST_FUNCTION_COLUMN:first_link], row[first_link : first_link + row[LENGTH]]

    def get_links(self, index: int) -> Ints:
        first = FIRST_FUNCTION_COLUMN + self.functions
        return self.rows[index, first : first + self.rows.item(index, LENGTH)]

    def select_routes(self, indices: list[int]) -> Routes:
        backups = [self.backups[index] for index in indices] if self.backups else ()
        return Routes(self.rows[indices], [self.kinds[index] for index in indices], self.functions, backups)

    def build_placement(self, topology: Topology, index: int) -> Placement:
        start, function_nodes, links = self.split_row(index)
        placement = Placement(
            *build_path(topology, start, links), tuple([topology.node_ids[node] for node in function_nodes])
        )
        if not self.backups:
            return placement
        backup = tuple(
            build_path(topology, topology.node_index[segment.nodes[0]], backup_links)
            for segment, backup_links in zip(placement.split_segments(), self.backups[index], strict=True)
        )
        return Placement(placement.route, placement.route_links, placement.function_nodes, backup)


def build_path(topology: Topology, start: int, links: Sequence[int]) -> Path:
    link_nodes, link_ids, nodes = topology.link_nodes, topology.link_ids, [node := topology.node_ids[start]]
    for link in links:
        source, target = link_nodes[link]
        nodes.append(node := target if source == node else source)
    return Path(tuple(nodes), tuple([link_ids[link] for link in links]))
