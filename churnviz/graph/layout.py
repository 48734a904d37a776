"""Node positions for small graphs, precomputed so that the browser runs no physics."""

from collections.abc import Hashable, Mapping

import networkx as nx
import numpy as np

NodePositions = dict[Hashable, tuple[float, float]]

MIN_RADIUS = 4.2
"""The minimum layout radius, in units of node spacing."""
PAGE_SCALE = np.array([1.5, 0.72])
"""The x and y factors that stretch a disc to a page's aspect ratio."""


def compute_layout(
    graph: nx.Graph, previous: NodePositions | None = None, centre: Hashable = None
) -> NodePositions:
    """Position nodes at least 1 apart where possible, keeping the `previous` positions."""
    previous = previous or {}
    nodes = list(graph)
    is_fixed = np.array([node in previous or node == centre for node in nodes])
    if all(node in previous for node in nodes):
        return {node: previous[node] for node in nodes}
    radius = max(MIN_RADIUS, 0.85 * np.sqrt(len(nodes)))
    if previous:
        points = _position_new_nodes(graph, previous, radius)
    else:
        # With a centre, only the angular order is used, which converges early.
        iterations = 30 if centre is None else 12
        points = _compute_spring_layout(graph, centre, iterations) * radius * PAGE_SCALE
    # Nodes of a small graph have labels and need more spacing.
    spacing = 1.5 if len(nodes) <= 60 else 1.0
    diameters = np.array([3.0 if node == centre else spacing for node in nodes])
    points = _resolve_overlaps(points, diameters / 2, is_fixed)
    return {node: (x, y) for node, (x, y) in zip(nodes, points.tolist(), strict=True)}


def pack_circles(graph: nx.Graph, radii: Mapping[Hashable, float]) -> NodePositions:
    """Position circles of `radii` compactly, without overlap and near their neighbours."""
    sizes = np.array([radii[node] for node in graph])
    points = _compute_spring_layout(graph, None, 30) * np.sqrt((sizes**2).sum()) * [1.7, 0.9]
    points = _resolve_overlaps(points, sizes, np.zeros(len(sizes), dtype=bool), iterations=150)
    return {node: (x, y) for node, (x, y) in zip(graph, points.tolist(), strict=True)}


def _compute_spring_layout(graph: nx.Graph, centre: Hashable, iterations: int) -> np.ndarray:
    """Spread a spring layout evenly over the unit disc, keeping angular and radial order."""
    positions = nx.spring_layout(graph, iterations=iterations, seed=0, method="force")
    points = np.array([positions[node] for node in graph])
    points -= points.mean(axis=0) if centre is None else positions[centre]
    distance = np.hypot(*points.T)
    angle = np.arctan2(points[:, 1], points[:, 0])
    if centre is not None:
        # Space the angles evenly, and order radially by hop count, with products outermost.
        outer_mask = np.array([node != centre for node in graph])
        angle[outer_mask] = 2 * np.pi * _compute_ranks(angle[outer_mask]) / max(outer_mask.sum(), 1)
        distance += 10 * np.array([hop for _, hop in graph.nodes(data="hop", default=3)])
    radius = np.sqrt(_compute_ranks(distance) / max(len(points) - 1, 1))
    if centre is not None:
        radius = np.where(radius > 0, np.maximum(radius, 0.8 if len(points) < 16 else 0), 0)
    return radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)


def _position_new_nodes(graph: nx.Graph, previous: NodePositions, radius: float) -> np.ndarray:
    """Put each node that is not in `previous` at the free position nearest to its neighbours.

    Positions of nodes absent from `graph` are penalized too, since those nodes may reappear.
    """
    point_count = 6 * (len(previous) + len(graph))
    angle = np.arange(point_count) * np.pi * (3 - np.sqrt(5))
    distance = 1.25 * radius * np.sqrt(np.linspace(0.1, 1, point_count))
    candidates = distance[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1) * PAGE_SCALE
    positions = {node: np.array(previous[node]) for node in graph if node in previous}
    penalty = np.zeros(point_count)
    for node, position in previous.items():
        penalty += (100 if node in graph else 4) * _compute_overlap(candidates, np.array(position))
    for node in graph:
        if node not in positions:
            contacts = [positions[other] for other in graph[node] if other in positions]
            target = np.mean(contacts, axis=0) if contacts else np.zeros(2)
            cost = penalty + np.hypot(*(candidates - target).T) / radius
            positions[node] = candidates[np.argmin(cost)]
            penalty += 100 * _compute_overlap(candidates, positions[node])
    return np.array([positions[node] for node in graph])


def _compute_overlap(candidates: np.ndarray, position: np.ndarray) -> np.ndarray:
    return np.maximum(0, 1.4 - np.hypot(*(candidates - position).T))


def _resolve_overlaps(
    points: np.ndarray, radii: np.ndarray, is_fixed: np.ndarray, iterations: int = 30
) -> np.ndarray:
    positions = points[:, 0] + 1j * points[:, 1]
    min_distance = radii[:, None] + radii
    np.fill_diagonal(min_distance, 0)
    for _ in range(iterations):
        offsets = positions[:, None] - positions
        first, second = np.nonzero(offsets.real**2 + offsets.imag**2 < (0.98 * min_distance) ** 2)
        if not (~is_fixed[first]).any():
            break
        offset = offsets[first, second]
        shift = offset * (min_distance[first, second] / np.maximum(np.abs(offset), 1e-9) - 1) / 2
        np.add.at(positions, first, shift * ~is_fixed[first])
    return np.stack([positions.real, positions.imag], axis=1)


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(values, kind="stable"))
