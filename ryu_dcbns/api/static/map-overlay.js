// A transparent second graph that draws routes, faults, labels and the inspected element over the map.
// Cytoscape redraws a whole graph on any change, which would make each selection slow on a large map.

import { getById } from "./dom.js";

export class MapOverlay {
  graph = cytoscape({ container: getById("map-overlay"), userPanningEnabled: false, userZoomingEnabled: false });
  #renderedJson = "";

  constructor(map) {
    map.on("viewport", () => this.graph.viewport({ zoom: map.zoom(), pan: { ...map.pan() } }));
    map.on("resize", () => this.graph.resize());
  }

  /** `elementsByClass` maps a class name to a list of the map's collections. `getLabel` takes a link id. `labels` are more nodes. */
  show(elementsByClass, getLabel, labels) {
    const copies = new Map();
    const copyElement = (original) => {
      if (!copies.has(original.id())) {
        const { data, position } = original.json();
        if (original.isEdge()) {
          original.connectedNodes().forEach(copyElement);
          data.label = getLabel(data.name);
        }
        copies.set(data.id, { data, position, classes: original.classes() });
      }
      return copies.get(original.id());
    };
    for (const [className, parts] of Object.entries(elementsByClass)) {
      for (const original of parts.flatMap((part) => part.toArray())) copyElement(original).classes.push(className);
    }
    const elements = [...copies.values(), ...labels];
    const json = JSON.stringify(elements);
    if (json === this.#renderedJson) return;
    this.#renderedJson = json;
    this.graph.elements().remove();
    this.graph.add(elements);
  }
}
