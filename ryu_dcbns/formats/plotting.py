"""Save Matplotlib figures, and draw a network."""

import math
from collections import defaultdict
from pathlib import Path

import matplotlib
import networkx
import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ryu_dcbns.formats.files import replace_atomically
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.network import TIERS, Network
from ryu_dcbns.model.topology import Topology

# The Okabe-Ito palette, which color-blind readers can distinguish.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "os^Dv<>PX*"
# Omitting the date makes the output reproducible.
_METADATA: dict[str, dict[str, str | None]] = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
MAX_LABELED_NODES = 80
MAX_SPRING_NODES = 499  # NetworkX changes to a much slower method at 500.


def escape_mathtext(text: object) -> str:
    """Escape `text`, so that Matplotlib does not parse it as mathtext."""
    return str(text).replace("$", r"\$")


def get_figure_format(path: str | Path) -> str:
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in _METADATA:
        raise InvalidInputError(f"cannot write {path}: the suffix should be .png, .pdf or .svg")
    return kind


def save_figure(figure: Figure, path: str | Path) -> None:
    kind = get_figure_format(path)
    # Publishers reject the Type 3 fonts that Matplotlib embeds by default.
    with (
        replace_atomically(path) as temporary_path,
        matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "dcbns"}),
    ):
        figure.savefig(temporary_path, format=kind, dpi=150, metadata=_METADATA[kind])


def _compute_geographic_layout(topology: Topology) -> np.ndarray | None:
    """Return positions if most nodes have coordinates. Every other node is at the centroid of its neighbors."""
    positions = np.array([(node.longitude, node.latitude) for node in topology.network.nodes], dtype=float)
    unknown = np.isnan(positions).any(axis=1)
    if unknown.mean() > 0.5:
        return None
    known = positions[~unknown]
    if np.ptp(known[:, 0] % 360) < np.ptp(known[:, 0]) - 1:
        positions[:, 0] %= 360  # The network crosses the antimeridian.
    positions[:, 0] *= math.cos(math.radians(known[:, 1].mean()))
    positions[unknown] = positions[~unknown].mean(axis=0)
    tails = np.repeat(np.arange(len(positions)), topology.degree)
    movable = unknown & (topology.degree > 0)
    for _ in range(50):
        sums = np.zeros_like(positions)
        np.add.at(sums, tails, positions[topology.arc_node])
        positions[movable] = sums[movable] / topology.degree[movable, None]
    # Add an offset, so that a leaf does not coincide with its only neighbor.
    angles = np.arange(unknown.sum()) * 2.4
    positions[unknown] += 0.025 * np.ptp(positions, axis=0).max() * np.c_[np.cos(angles), np.sin(angles)]
    return positions


def _compute_spring_layout(topology: Topology) -> np.ndarray:
    """Return one ring per tier with the core innermost, refined by a spring layout up to `MAX_SPRING_NODES`."""
    positions = np.zeros((len(topology.node_ids), 2))
    for tier in range(len(TIERS)):
        (members,) = np.nonzero(topology.tier == tier)
        angles = np.linspace(0, 2 * math.pi, len(members), endpoint=False)
        positions[members] = (1 - tier / 3) * np.c_[np.cos(angles), np.sin(angles)]
    if len(positions) > MAX_SPRING_NODES:
        return positions
    graph = networkx.empty_graph(len(positions))
    graph.add_edges_from(topology.link_ends.tolist())
    if len(find_connected_components := list(networkx.connected_components(graph))) > 1:
        # Join the components with undrawn edges; otherwise the layout pushes them far apart.
        networkx.add_cycle(graph, [min(component, key=graph.degree) for component in find_connected_components])
    layout = networkx.spring_layout(graph, pos=dict(enumerate(positions)), iterations=100, seed=0)
    return np.array([layout[node] for node in graph])


def draw_network(network: Network, title: str) -> Figure:
    if not network.nodes:
        raise InvalidInputError("the network has no nodes to draw")
    topology = Topology(network)
    positions = _compute_geographic_layout(topology)
    positions = _compute_spring_layout(topology) if positions is None else positions
    marker_scale = min(1, math.sqrt(40 / len(positions)))
    figure = Figure(figsize=(10, 8), layout="constrained")
    axes = figure.subplots()

    capacity: defaultdict[tuple[int, ...], float] = defaultdict(float)
    for ends, mbps in zip(topology.link_ends.tolist(), topology.bandwidth_mbps, strict=True):
        capacity[tuple(sorted(ends))] += mbps
    max_mbps = max(capacity.values(), default=0) or 1
    widths = [marker_scale * (0.4 + 2.6 * math.sqrt(mbps / max_mbps)) for mbps in capacity.values()]
    axes.add_collection(
        LineCollection([positions[list(ends)] for ends in capacity], linewidths=widths, colors="#B8B8B8")
    )
    for tier, name in enumerate(TIERS):
        members = positions[topology.tier == tier]
        style = {"s": marker_scale * (60 + 40 * tier), "color": COLORS[tier], "marker": MARKERS[tier]}
        axes.scatter(*members.T, label=f"{name} ({len(members)})", zorder=2, **style)  # type: ignore[arg-type]
    if len(positions) <= MAX_LABELED_NODES:
        for node, (x, y) in zip(topology.node_ids, positions, strict=True):
            axes.annotate(
                escape_mathtext(node[:24]), (x, y), (0, 7), textcoords="offset points", ha="center", fontsize=8
            )

    subtitle = f"; width shows capacity, up to {max_mbps:,.10g} Mbit/s" if capacity else ""
    axes.set_title(f"{escape_mathtext(title)}\n{len(positions)} nodes, {len(network.edges)} links{subtitle}")
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()
    figure.legend(loc="outside lower center", ncols=len(TIERS), frameon=False)
    return figure
