"""What the searches found for one demand: rows of the chain search, or embeddings from any other solver."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ryu_dcbns.model.embedding import Embedding, compute_rtt_ms
from ryu_dcbns.model.placement import Placement
from ryu_dcbns.model.spec import PathConstraint, SliceSpec
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.placement.graph_candidate import GraphCandidate
from ryu_dcbns.placement.routes import Routes


@dataclass(slots=True)
class Embeddings:
    """Each has the kind of search that found it, and is built on demand."""

    kinds: Sequence[str] = ()
    builders: Sequence[Callable[[], Embedding]] = ()

    @classmethod
    def from_candidates(cls, kind: str, candidates: Sequence[GraphCandidate]) -> Embeddings:
        return cls([kind] * len(candidates), [candidate.build_embedding for candidate in candidates])

    @classmethod
    def from_embeddings(cls, kind: str, embeddings: Iterable[Embedding]) -> Embeddings:
        builders: list[Callable[..., Embedding]] = [lambda embedding=each: embedding for each in embeddings]
        return cls([kind] * len(builders), builders)

    def __len__(self) -> int:
        return len(self.kinds)


_SOLUTION_CACHE_CAPACITY = 4096


class Solution(NamedTuple):
    """One embedding by ids. For a chain, `placement` is the same embedding as one walk."""

    embedding: Embedding
    placement: Placement | None

    @property
    def route(self) -> tuple[str, ...]:
        return self.placement.route if self.placement else ()

    @property
    def route_links(self) -> tuple[str, ...]:
        return self.placement.route_links if self.placement else tuple(self.embedding.primary_links)

    def list_function_nodes(self, spec: SliceSpec) -> list[str]:
        return [self.embedding.node_mapping[node_id] for node_id in spec.functions]

    def compute_rtt_ms(self, topology: Topology, spec: SliceSpec) -> float:
        """Return the round-trip time of a chain, or of the slowest primary path of any other slice."""
        if self.placement:
            return compute_rtt_ms(topology, self.placement.route_links)
        constraints = (PathConstraint(range(index, index + 1), None, None) for index in range(len(spec.links)))
        return max((compute_max_rtt_ms(topology, spec, self.embedding, each) for each in constraints), default=0.0)


def compute_max_rtt_ms(topology: Topology, spec: SliceSpec, embedding: Embedding, constraint: PathConstraint) -> float:
    """Return the round-trip time of the slowest primary path that `constraint` covers."""
    paths = embedding.iterate_bounded_paths(spec, constraint)
    return max((compute_rtt_ms(topology, links) for links in paths), default=0.0)


def build_solution(topology: Topology, spec: SliceSpec, solutions: Routes | Embeddings, index: int) -> Solution:
    if isinstance(solutions, Routes):
        placement = solutions.build_placement(topology, index)
        return Solution(placement.to_embedding(spec), placement)
    embedding = solutions.builders[index]()
    return Solution(embedding, Placement.from_embedding(spec, embedding) if spec.request.is_chain else None)


class SolutionCache:
    """Slices without functions take the same few routes between two nodes, so they share each route's solution."""

    def __init__(self) -> None:
        self._node_index: dict[str, int] = {}
        self._solutions: dict[bytes, Solution] = {}

    def get_solution(self, topology: Topology, spec: SliceSpec, solutions: Routes | Embeddings, index: int) -> Solution:
        if spec.functions or not isinstance(solutions, Routes) or solutions.backups:
            return build_solution(topology, spec, solutions, index)
        # Rows hold indices. `node_index` stands for their topology, without keeping a replaced one alive.
        if topology.node_index is not self._node_index or len(self._solutions) >= _SOLUTION_CACHE_CAPACITY:
            self._node_index, self._solutions = topology.node_index, {}
        key = solutions.rows[index].tobytes()
        if (solution := self._solutions.get(key)) is None:
            solution = self._solutions[key] = build_solution(topology, spec, solutions, index)
        return solution


def copy_embedding(embedding: Embedding) -> Embedding:
    """Return a valid `embedding` with dicts of its own, and with its backups in the order that `Placement` expects."""
    return Embedding(dict(embedding.node_mapping), embedding.link_mapping, dict(sorted(embedding.backups.items())))
