// The map's stylesheet. Load is encoded in width and color, a tier in shape, and every fault has a label.

import { getColor, getFontFamily, getRemPx } from "./dom.js";

const LOAD_WIDTHS = [0.1, 0.2, 0.33, 0.48];
const SHAPES = { access: "ellipse", transport: "round-rectangle", core: "hexagon" };
const FULL_SIZE = 2.4;

/** `unit` is one rem, and `spacing` the distance between switches, both in model coordinates. */
export const getSwitchSize = (unit, spacing) =>
  Math.min(FULL_SIZE * unit, (spacing > 2.6 * unit ? 0.62 : 0.5) * spacing);

function getEdgeGeometry(edge) {
  const [from, to] = [edge.source().position(), edge.target().position()];
  const width = Math.abs(to.x - from.x);
  return { width, length: Math.hypot(width, to.y - from.y) || 1, isHorizontal: from.y === to.y && !edge.data("bend") };
}

export function buildStylesheet(unit, size, isDense) {
  const [textColor, surfaceColor, errorColor] = ["text", "surface", "error"].map(getColor);
  const fullSize = Math.max(FULL_SIZE * unit, size);
  // On a dense map, lightly loaded links are faint, so that loaded links and the route stand out.
  const getLoadStyle = (level) => {
    const isFaint = isDense && level < 2;
    return {
      "line-color": getColor(`load${level}${isFaint ? "-faint" : ""}`),
      width: unit * (isFaint ? 0.045 : LOAD_WIDTHS[level] * (isDense ? 0.6 : 1)),
      "z-index": level,
    };
  };
  const text = { "font-family": getFontFamily(), "font-weight": 600, color: textColor };
  const fitLabelWidth = (extra) => (node) =>
    Math.max(fullSize, unit * (extra + 0.62 * Math.min(10, node.data("name").length)));
  const prominent = {
    "text-max-width": 6 * unit,
    "min-zoomed-font-size": 0,
    width: fitLabelWidth(1),
    height: Math.max(1.6 * unit, 0.85 * size),
    "font-size": unit,
    "border-width": 0.15 * unit,
    "z-index": 3,
  };
  const getLabelStyle = (background, foreground) => ({
    "text-background-color": background,
    "text-background-opacity": 1,
    "text-background-padding": 0.15 * unit,
    "text-background-shape": "round-rectangle",
    color: foreground,
  });
  const getUnderlayStyle = (color, padding) => ({
    "underlay-color": color,
    "underlay-opacity": 1,
    "underlay-padding": padding * unit,
  });
  // Near the source end, to avoid both the load labels at link midpoints and the switches.
  const getFaultLabelStyle = (background) => ({
    label: "",
    "source-label": "data(label)",
    "source-text-offset": (edge) => {
      const { width, length } = getEdgeGeometry(edge);
      return Math.min(length / 2, (2.4 + (1.6 * width) / length) * unit);
    },
    "source-text-margin-y": (edge) => (getEdgeGeometry(edge).isHorizontal ? -1.75 * unit : 0),
    ...getLabelStyle(background, surfaceColor),
    "z-index": 8,
  });
  const tagOffset = Math.max(1.6 * unit, 0.85 * size) / 2 + 0.7 * unit;
  const rules = {
    node: {
      ...text,
      label: "data(name)",
      "text-valign": "center",
      "text-wrap": "ellipsis",
      "text-max-width": 2.5 * size,
      "min-zoomed-font-size": 0.65 * getRemPx(),
      width: size,
      height: 0.85 * size,
      "font-size": 0.42 * size,
      "background-color": surfaceColor,
      "border-color": getColor("muted"),
      "border-width": 0.06 * size,
      "text-outline-color": surfaceColor,
      "text-outline-width": 0.04 * size,
      "z-index": 2,
    },
    ...Object.fromEntries(Object.entries(SHAPES).map(([tier, shape]) => [`node.${tier}`, { shape }])),
    "node.band": {
      shape: "round-rectangle",
      width: "data(width)",
      height: "data(height)",
      label: "",
      "background-color": getColor("surface-alt"),
      "border-width": 0,
      "z-compound-depth": "bottom",
      events: "no",
    },
    "node.heading": {
      "font-size": 0.9 * unit,
      color: getColor("muted"),
      "text-wrap": "none",
      "text-rotation": -Math.PI / 2,
      "text-outline-width": 0,
      "background-opacity": 0,
      "border-width": 0,
      events: "no",
    },
    "node.tag": {
      width: 1,
      height: 1,
      "background-opacity": 0,
      "border-width": 0,
      "font-size": 0.75 * unit,
      "min-zoomed-font-size": 0,
      "text-max-width": 7 * unit,
      "text-outline-width": 0,
      "z-index": 4,
      events: "no",
    },
    "node.load": { ...getLabelStyle(surfaceColor, textColor), "font-size": 0.85 * unit },
    // These have the position of their switch.
    "node.host": { ...getLabelStyle(getColor("surface-alt"), getColor("muted")), "text-margin-y": -tagOffset },
    "node.endpoint": getLabelStyle(getColor("route"), textColor),
    "node.vnf": { ...getLabelStyle(textColor, surfaceColor), "text-margin-y": tagOffset },
    edge: {
      ...text,
      ...getLabelStyle(surfaceColor, textColor),
      label: "data(label)",
      "font-size": 0.85 * unit,
      "curve-style": "straight",
      // Center to center, so that a copy on the overlay covers its original whatever the size of its switches.
      "source-endpoint": "inside-to-node",
      "target-endpoint": "inside-to-node",
    },
    "edge[bend != 0]": {
      "curve-style": "unbundled-bezier",
      "control-point-distances": "data(bend)",
      "control-point-weights": 0.5,
    },
    ...Object.fromEntries(LOAD_WIDTHS.map((_, level) => [`edge.load${level}`, getLoadStyle(level)])),
    "edge.backup": { ...getUnderlayStyle(getColor("backup"), 0.4), "z-index": 5 },
    "edge.route": { ...getUnderlayStyle(getColor("route"), 0.6), "z-index": 6 },
    "edge.blocked": {
      ...getUnderlayStyle(getColor("blocked"), 0.45),
      label: "✕",
      ...getLabelStyle(errorColor, surfaceColor),
      "z-index": 7,
    },
    "edge.lossy": {
      "line-style": "dashed",
      "line-dash-pattern": [0.6 * unit, 0.35 * unit],
      "line-color": errorColor,
      width: 0.3 * unit,
      ...getFaultLabelStyle(errorColor),
    },
    "edge.down": {
      "line-style": "dashed",
      "line-dash-pattern": [0.15 * unit, 0.3 * unit],
      "line-color": textColor,
      width: 0.15 * unit,
      ...getFaultLabelStyle(textColor),
    },
    "edge.drained": {
      "line-style": "dashed",
      "line-dash-pattern": [0.6 * unit, 0.35 * unit],
      "line-color": getColor("drained"),
      width: 0.2 * unit,
      ...getFaultLabelStyle(getColor("drained")),
    },
    "node.backup": { ...prominent, "background-color": getColor("backup"), "text-outline-color": getColor("backup") },
    "node.route": {
      ...prominent,
      "background-color": getColor("route"),
      "text-outline-color": getColor("route"),
      "border-color": textColor,
    },
    "node.function": {
      label: (node) => `${node.data("name")} ƒ`,
      width: fitLabelWidth(2),
      color: surfaceColor,
      "background-color": textColor,
      "text-outline-color": textColor,
      "border-color": getColor("route"),
      "border-width": 0.25 * unit,
    },
    "node.blocked": { ...prominent, "border-color": errorColor, "border-width": 0.45 * unit, "border-style": "double" },
    "node.drained": {
      ...prominent,
      color: getColor("drained"),
      "border-color": getColor("drained"),
      "border-style": "dashed",
    },
    "node.down": {
      ...prominent,
      label: (node) => `✕ ${node.data("name")}`,
      width: fitLabelWidth(2),
      color: errorColor,
      "border-style": "dotted",
    },
    "node.inspected, node.selected": prominent,
    ".inspected, .selected": {
      "overlay-color": getColor("accent"),
      "overlay-opacity": 0.3,
      "overlay-padding": 0.45 * unit,
    },
  };
  return Object.entries(rules).map(([selector, style]) => ({ selector, style }));
}
