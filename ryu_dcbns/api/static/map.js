// The network map, drawn by Cytoscape.

import { getById, getRemPx } from "./dom.js";
import { computeBends, computeLayout } from "./map-layout.js";
import { createAttachmentLabels, createLoadLabels } from "./map-labels.js";
import { MapOverlay } from "./map-overlay.js";
import { getLinkStyle } from "./map-metrics.js";
import { buildStylesheet, getSwitchSize } from "./map-style.js";
import { getFootprint, listFunctions } from "./slice-model.js";
import { throttleToFrame } from "./throttle.js";

const RESTYLE_DELAY_MS = 150;
const MAX_LABELED_LINKS = 100;
// With less space between switches, only the highlighted slice's hosts are drawn.
const MIN_HOST_LABEL_SPACING_REM = 4;

export class NetworkMap {
  /** The API's documents by id, with `isDown` added. */
  nodes = new Map();
  edges = new Map();
  hosts = [];
  graph = cytoscape({
    container: getById("map"),
    minZoom: 1,
    maxZoom: 10,
    autoungrabify: true,
    autounselectify: true,
    boxSelectionEnabled: false,
    textureOnViewport: true,
  });
  #overlay = new MapOverlay(this.graph);
  #spacing = Infinity;
  #styledZoom = 1;
  #highlight = null;
  #inspected = null;
  #layoutKey = null;
  // False while the calendar replaces the map, whose elements may then be out of date.
  #isDrawn = false;

  constructor() {
    new ResizeObserver(throttleToFrame(() => this.#rebuildGraph())).observe(getById("map"));
    getById("load-metric").addEventListener("change", () => this.#updateLinkStyles());
    let timer;
    this.graph.on("zoom", () => {
      clearTimeout(timer);
      timer = setTimeout(() => {
        if (this.graph.zoom() === this.#styledZoom) return;
        this.#restyle();
        this.#updateOverlay();
      }, RESTYLE_DELAY_MS);
    });
  }

  get loadMetric() {
    return getById("load-metric").querySelector(":checked").value;
  }

  // Prefixed, since Cytoscape has one namespace and a switch may be named like a link.
  getNode = (id) => this.graph.getElementById(`node ${id}`);
  getLink = (id) => this.graph.getElementById(`link ${id}`);

  /** Returns whether the switches, links or hosts have changed. */
  show({ nodes, edges, hosts, down_nodes, down_edges }) {
    const indexItems = (upItems, downItems) =>
      new Map([...upItems, ...downItems].map((item, index) => [item.id, { ...item, isDown: index >= upItems.length }]));
    this.nodes = indexItems(nodes, down_nodes);
    this.edges = indexItems(
      edges,
      down_edges.filter(({ source, target }) => this.nodes.has(source) && this.nodes.has(target)),
    );
    this.hosts = hosts;
    const layoutKey = [...this.nodes.values(), ...this.edges.values(), ...hosts]
      .map(({ id, tier, source, target, node }) => [id, tier, source, target, node].join("\0"))
      .sort()
      .join("\n");
    const needsLayout = layoutKey !== this.#layoutKey;
    this.#layoutKey = layoutKey;
    getById("map-empty").textContent = "No switch has connected yet.";
    getById("map-empty").hidden = this.nodes.size > 0;
    if (needsLayout) this.#rebuildGraph();
    else this.#updateLinkStyles();
    return needsLayout;
  }

  /** A slice, a plan or a candidate; {blockedLinks, blockedNodes}; {isLink, id}; or null. */
  setHighlight(highlight) {
    if (highlight === this.#highlight) return;
    this.#highlight = highlight;
    this.#updateOverlay();
  }

  /** One of the graph's elements, or null. */
  inspect(element) {
    this.#inspected = element?.id();
    this.#updateOverlay();
  }

  #rebuildGraph() {
    const [nodes, edges] = [[...this.nodes.values()], [...this.edges.values()]];
    const { clientWidth: width, clientHeight: height } = getById("map");
    this.#isDrawn = width > 0;
    if (!this.#isDrawn) return;
    const layout = computeLayout(nodes, edges, { left: 1.8 * getRemPx(), right: width - getRemPx(), height });
    const bendById = computeBends(edges, layout, getRemPx());
    this.#spacing = layout.spacing;
    this.graph.resize();
    this.graph.elements().remove();
    this.#restyle();
    this.graph.add([
      ...layout.bands.map((band) => ({
        data: { name: "", width, height: band.height - 0.3 * getRemPx() },
        position: { x: width / 2, y: band.top + band.height / 2 },
        classes: "band",
      })),
      ...layout.bands.map((band) => ({
        data: { name: band.tier.toUpperCase() },
        position: { x: getRemPx(), y: band.top + band.height / 2 },
        classes: "heading",
      })),
      ...nodes.map(({ id, tier }) => ({
        data: { id: `node ${id}`, name: id },
        position: { ...layout.positions.get(id) },
        classes: tier ?? "",
        pannable: true,
      })),
      ...edges.map((edge) => {
        const ends = { source: `node ${edge.source}`, target: `node ${edge.target}` };
        return {
          data: { id: `link ${edge.id}`, name: edge.id, ...ends, bend: bendById.get(edge.id), label: "" },
          classes: getLinkStyle(edge, this.loadMetric).className,
        };
      }),
    ]);
    this.#updateOverlay();
  }

  /** Keeps line widths and labels constant on screen, except on a dense map, where restyling would stall each zoom. */
  #restyle() {
    this.#styledZoom = this.graph.zoom();
    const overlayUnit = getRemPx() / this.#styledZoom;
    const unit = this.#isDense ? getRemPx() : overlayUnit;
    const size = getSwitchSize(unit, this.#spacing);
    if (!this.#isDense || this.graph.elements().empty()) this.graph.style(buildStylesheet(unit, size, this.#isDense));
    this.#overlay.graph.style(buildStylesheet(overlayUnit, size, false));
  }

  get #isDense() {
    return this.edges.size > MAX_LABELED_LINKS;
  }

  /** Updates only the links that changed, since any change redraws the canvas. */
  #updateLinkStyles() {
    if (!this.#isDrawn) return;
    const [changes, loadMetric] = [[], this.loadMetric];
    for (const edge of this.edges.values()) {
      const [element, { className }] = [this.getLink(edge.id), getLinkStyle(edge, loadMetric)];
      if (!element.hasClass(className)) changes.push(() => element.classes(className));
    }
    if (changes.length) this.graph.batch(() => changes.forEach((change) => change()));
    this.#updateOverlay();
  }

  #updateOverlay() {
    if (!this.#isDrawn) return;
    const highlight = this.#highlight ?? {};
    const { blockedLinks = [], blockedNodes = [], isLink, id: resourceId } = highlight;
    const { paths, links, backupLinks, backupNodes } = getFootprint(highlight);
    const findNodes = (isMatch) => [...this.nodes.values()].filter(isMatch).map(({ id }) => this.getNode(id));
    const loadMetric = this.loadMetric;
    const faulty = [...this.edges.values()].filter((edge) => getLinkStyle(edge, loadMetric).isFault);
    const elementsByClass = {
      fault: faulty.map(({ id }) => this.getLink(id)),
      drained: findNodes((node) => node.drained),
      down: findNodes((node) => node.isDown),
      backup: [...backupNodes.map(this.getNode), ...backupLinks.map(this.getLink)],
      route: [
        ...paths.flat().map(this.getNode),
        ...(links?.map(this.getLink) ?? paths.flatMap((path) => this.#findLinks(path))),
      ],
      function: listFunctions(highlight).map(({ node }) => this.getNode(node)),
      blocked: [...blockedLinks.map(this.getLink), ...blockedNodes.map(this.getNode)],
      inspected: [this.graph.getElementById(this.#inspected)],
      selected: isLink === undefined ? [] : [(isLink ? this.getLink : this.getNode)(resourceId)],
    };
    const unit = getRemPx() / this.#styledZoom;
    const labels = [
      ...createAttachmentLabels(this, highlight, !this.#isDense && this.#spacing >= MIN_HOST_LABEL_SPACING_REM * unit),
      // A switch on the highlighted route is drawn at full size.
      ...(this.#isDense ? [] : createLoadLabels(this, getSwitchSize(unit, Infinity), unit)),
    ];
    const getLabel = (id) => {
      const edge = this.edges.get(id);
      const { label, isFault } = getLinkStyle(edge, loadMetric);
      // A down switch's label covers its links.
      if ([edge.source, edge.target].some((end) => this.nodes.get(end).isDown)) return "";
      return isFault || this.#isDense ? label : "";
    };
    this.#overlay.show(elementsByClass, getLabel, labels);
  }

  #findLinks(path) {
    return path.slice(1).map((node, index) => this.getNode(node).edgesWith(this.getNode(path[index])));
  }
}
