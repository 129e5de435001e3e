// Inspecting, selecting and zooming the map, by pointer or keyboard.

import { getById, setChildren } from "./dom.js";
import { describeLink, describeNode, getLinkLoad, getNodeLoad } from "./map-metrics.js";

const ZOOM_STEP = 1.5;

export class MapControls {
  #map;
  #onSelect;
  // {isLink, id}, or null.
  #inspected = null;

  /** `onSelect` takes {isLink, id}. */
  constructor(map, onSelect) {
    this.#map = map;
    this.#onSelect = onSelect;
    map.graph.on("mouseover tap", "node, edge", ({ target }) =>
      this.#inspect({ isLink: target.isEdge(), id: target.data("name") }),
    );
    map.graph.on("tap", "node, edge", () => onSelect(this.#inspected));
    // On a page that scrolls, the wheel zooms only with Ctrl, and a finger drags the map only once it is zoomed.
    const isPageScrollable = () => document.documentElement.scrollHeight > innerHeight;
    const leaveToPage = (type, isForMap) =>
      getById("map-frame").addEventListener(
        type,
        (event) => isPageScrollable() && !isForMap(event) && event.stopPropagation(),
        {
          capture: true,
          passive: true,
        },
      );
    leaveToPage("wheel", (event) => event.ctrlKey || event.metaKey);
    leaveToPage("touchstart", (event) => event.touches.length > 1 || map.graph.zoom() > 1);
    map.graph.on("mouseout", "node, edge", () => this.#inspect(null));
    getById("fit").addEventListener("click", () => map.graph.reset());
    getById("map").addEventListener("blur", () => this.#inspect(null));
    getById("map").addEventListener("keydown", (event) => this.#handleKey(event));
  }

  refresh() {
    const { edges, nodes, hosts } = this.#map;
    const { isLink, id } = this.#inspected ?? {};
    const item = (isLink ? edges : nodes).get(id);
    setChildren(getById("map-caption"), item && (isLink ? describeLink(item) : describeNode(item, hosts)));
  }

  #getInspectedElement() {
    const { isLink, id } = this.#inspected;
    return isLink ? this.#map.getLink(id) : this.#map.getNode(id);
  }

  #inspect(target) {
    this.#inspected = target;
    this.#map.inspect(target && this.#getInspectedElement());
    this.refresh();
  }

  /** Steps through the links or switches: faults first, then by descending load. */
  #inspectNext(isLink, direction) {
    const { edges, nodes, loadMetric, graph } = this.#map;
    const getSortKey = (item) =>
      item.isDown ? Infinity : isLink ? getLinkLoad(item, loadMetric) + 100 * item.loss : getNodeLoad(item);
    const ids = [...(isLink ? edges : nodes).values()]
      .sort((a, b) => getSortKey(b) - getSortKey(a))
      .map(({ id }) => id);
    if (!ids.length) return;
    const index = this.#inspected?.isLink === isLink ? ids.indexOf(this.#inspected.id) + direction : 0;
    this.#inspect({ isLink, id: ids.at(index % ids.length) });
    if (graph.zoom() > 1) graph.center(this.#getInspectedElement());
  }

  #zoom(factor) {
    const { graph } = this.#map;
    graph.zoom({ level: graph.zoom() * factor, renderedPosition: { x: graph.width() / 2, y: graph.height() / 2 } });
    if (graph.zoom() === 1) graph.reset();
    else if (this.#inspected) graph.center(this.#getInspectedElement());
  }

  #handleKey(event) {
    const action = {
      ArrowRight: () => this.#inspectNext(true, 1),
      ArrowLeft: () => this.#inspectNext(true, -1),
      ArrowDown: () => this.#inspectNext(false, 1),
      ArrowUp: () => this.#inspectNext(false, -1),
      Enter: () => this.#inspected && this.#onSelect(this.#inspected),
      "+": () => this.#zoom(ZOOM_STEP),
      "=": () => this.#zoom(ZOOM_STEP),
      "-": () => this.#zoom(1 / ZOOM_STEP),
      0: () => this.#map.graph.reset(),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }
}
