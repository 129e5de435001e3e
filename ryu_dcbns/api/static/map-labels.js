// The labels of loads, hosts and VNFs. They are nodes of the overlay, so that no link is drawn across them.

import { getLinkLoad, getLinkStyle } from "./map-metrics.js";
import { listFunctions, listHosts } from "./slice-model.js";

// In units of one rem.
const CHARACTER_WIDTH = 0.62;
const PADDING = 0.4;
const LABEL_HEIGHT = 1.2;
const SHIFT = 1.5;

const overlaps = (a, b) => 2 * Math.abs(a.x - b.x) < a.width + b.width && 2 * Math.abs(a.y - b.y) < a.height + b.height;

const createLabel = (classes, key, name, { x, y }) => ({
  data: { id: `${classes} ${key}`, name },
  position: { x, y },
  classes: `tag ${classes}`,
});

/** A partly covered figure misleads, so a label that would overlap a switch or that of a busier link is left out. */
export function createLoadLabels(map, switchSize, unit) {
  const { loadMetric } = map;
  const getPosition = (id) => map.getNode(id).position();
  const boxes = [...map.nodes.keys()].map((id) => ({
    ...getPosition(id),
    width: switchSize,
    height: 0.7 * switchSize,
  }));
  const edges = [...map.edges.values()].sort((a, b) => getLinkLoad(b, loadMetric) - getLinkLoad(a, loadMetric));
  return edges.flatMap((edge) => {
    const { label: text, isFault } = getLinkStyle(edge, loadMetric);
    if (!text || isFault) return [];
    const [from, to, bend] = [getPosition(edge.source), getPosition(edge.target), map.getLink(edge.id).data("bend")];
    const length = Math.hypot(to.x - from.x, to.y - from.y) || 1;
    const [dx, dy] = [(to.x - from.x) / length, (to.y - from.y) / length];
    // A quadratic curve passes halfway to its control point.
    const [x, y] = [(from.x + to.x - dy * bend) / 2, (from.y + to.y + dx * bend) / 2];
    const size = { width: (CHARACTER_WIDTH * text.length + PADDING) * unit, height: LABEL_HEIGHT * unit };
    // A label slides along its link or, between two switches of one row, moves off it.
    const box = [0, SHIFT * unit, -SHIFT * unit]
      .map((shift) => ({ ...size, x: x + (dy && shift * dx), y: y + shift * (dy || 1) }))
      .find((candidate) => !boxes.some((other) => overlaps(other, candidate)));
    if (!box) return [];
    boxes.push(box);
    return [createLabel("load", edge.id, text, box)];
  });
}

/** Returns one label for each switch that has any of `items`, which are {name, node}. */
function createSwitchLabels(map, classes, items) {
  const groups = Map.groupBy(
    items.filter(({ name, node }) => name && map.nodes.has(node)),
    ({ node }) => node,
  );
  return [...groups].map(([node, [{ name }, ...others]]) =>
    createLabel(classes, node, others.length ? `${name} +${others.length}` : name, map.getNode(node).position()),
  );
}

/** Labels the endpoints and named VNFs of `slice` and, with `hasSpace`, every other switch's hosts. */
export function createAttachmentLabels(map, slice, hasSpace) {
  const endpoints = listHosts(slice).map(({ name, ip, node }) => ({
    name: map.hosts.find((host) => host.ip === ip)?.id ?? name,
    node,
  }));
  const otherHosts = hasSpace ? map.hosts.filter((host) => endpoints.every(({ node }) => node !== host.node)) : [];
  return [
    ...createSwitchLabels(
      map,
      "host",
      otherHosts.map(({ id, node }) => ({ name: id, node })),
    ),
    ...createSwitchLabels(map, "host endpoint", endpoints),
    ...createSwitchLabels(
      map,
      "vnf",
      listFunctions(slice).map(({ id, name, node }) => ({ name: name ?? id, node })),
    ),
  ];
}
