// The controls of a slice request. An element's `data-shapes` lists the shapes of slice to which it applies.

import { createElement, getById, setChildren } from "./dom.js";
import { dropNulls, readControl, writeControl } from "./form-fields.js";
import { formatType } from "./format.js";
import { RowEditor } from "./row-editor.js";

const MATCH_PREFIX = "match.";
const BLANK_REQUEST = {
  shape: "chain",
  connectivity: "any-to-any",
  priority: 0,
  direct: true,
  nodes: [{ id: "a" }, { id: "b" }],
  links: [{ source: "a", target: "b" }],
};

export class RequestForm {
  element = getById("form");
  #controls = new Map([...this.element.querySelectorAll("[name]")].map((control) => [control.name, control]));
  #rowEditors = { nodes: new RowEditor(getById("graph-nodes")), links: new RowEditor(getById("graph-links")) };
  #profiles = {};
  #isResizing = false;
  // The names of the controls that the user has typed in, which a profile does not overwrite.
  #editedNames = new Set();

  constructor() {
    this.element.addEventListener("input", ({ target }) => {
      this.#editedNames.add(target.name);
      if (target.name === "type") this.#applyProfile();
      if (target.name === "shape") this.#showApplicableControls();
      if (target.closest("#graph-nodes")) this.#listVirtualNodes();
    });
    // The browser cannot report a problem in a control that is not displayed.
    this.element.addEventListener(
      "invalid",
      ({ target }) => target.closest("details")?.toggleAttribute("open", true),
      true,
    );
    getById("document-file").addEventListener("change", async ({ target }) => {
      if (target.files.length) this.getControl("document").value = await target.files[0].text();
    });
  }

  get isEdited() {
    return this.#editedNames.size > 0;
  }

  getControl = (name) => this.#controls.get(name) ?? this.#controls.get(MATCH_PREFIX + name);

  /** The label of the request field `name`, or undefined if the form has no such control. */
  getLabel = (name) =>
    this.getControl(name)
      ?.labels[0].childNodes.values()
      .find((node) => node.nodeType === Node.TEXT_NODE && node.data.trim())
      .data.trim();

  setProfiles(profiles) {
    this.#profiles = profiles;
    const select = this.getControl("type");
    const wasEmpty = !select.length;
    setChildren(
      select,
      ...Object.keys(profiles).map((type) => createElement("option", { value: type }, formatType(type))),
    );
    if (wasEmpty) this.#applyProfile();
  }

  showBlank(source) {
    this.#load({ ...BLANK_REQUEST, type: Object.keys(this.#profiles)[0], source }, false, []);
    this.#applyProfile();
  }

  showSlice(slice) {
    const shape = slice.nodes ? "graph" : slice.endpoints ? "multipoint" : "chain";
    this.#load({ ...slice, shape, start_at: slice.state === "scheduled" ? slice.start_at : null }, true, []);
  }

  saveDraft() {
    const read = (control) => (control.type === "checkbox" ? control.checked : control.value);
    const rawValues = new Map(this.#controls.values().map((control) => [control, read(control)]));
    return { rawValues, rows: this.#readRows(), editedNames: [...this.#editedNames] };
  }

  restoreDraft({ rawValues, rows, editedNames }) {
    this.#load(rows, false, editedNames);
    for (const [control, value] of rawValues) control[control.type === "checkbox" ? "checked" : "value"] = value;
    this.#showApplicableControls();
  }

  /** Returns the values of the controls that apply, with null for an empty one. */
  readValues() {
    const [values, match] = [{}, {}];
    for (const [name, control] of this.#controls) {
      if (control.disabled || name === "shape") continue;
      if (name.startsWith(MATCH_PREFIX)) match[name.slice(MATCH_PREFIX.length)] = readControl(control);
      else values[name] = readControl(control);
    }
    if (Object.keys(dropNulls(match)).length) values.match = dropNulls(match);
    if (values.cpu === null) values.cpu = [];
    // One number of cores applies to every named function.
    if (values.functions && values.cpu.length === 1) values.cpu = values.functions.map(() => values.cpu[0]);
    return { ...values, ...(this.getControl("shape").value === "graph" && this.#readRows()) };
  }

  setValue(name, value) {
    const control = this.getControl(name);
    writeControl(control, value);
    control.closest("details")?.toggleAttribute("open", true);
    this.#editedNames.add(name);
  }

  #readRows() {
    return { nodes: this.#rowEditors.nodes.readRows(), links: this.#rowEditors.links.readRows() };
  }

  #load(values, isResizing, editedNames) {
    this.#isResizing = isResizing;
    this.#editedNames = new Set(editedNames);
    for (const [name, control] of this.#controls) writeControl(control, values[name]);
    for (const [name, editor] of Object.entries(this.#rowEditors)) editor.writeRows(values[name] ?? []);
    this.#listVirtualNodes();
    this.#showApplicableControls();
  }

  #applyProfile() {
    const profile = this.#profiles[this.getControl("type").value] ?? {};
    for (const [name, value] of Object.entries(profile))
      if (name !== "type" && !this.#editedNames.has(name)) writeControl(this.getControl(name), value);
  }

  #listVirtualNodes() {
    const options = this.#rowEditors.nodes.readRows().map(({ id = "" }) => createElement("option", { value: id }));
    setChildren(getById("virtual-nodes"), ...options);
  }

  #showApplicableControls() {
    const shape = this.getControl("shape").value;
    for (const element of getById("editor").querySelectorAll("[data-shapes], .create-only"))
      element.hidden =
        (this.#isResizing && element.matches(".create-only")) || element.dataset.shapes?.includes(shape) === false;
    for (const control of this.element.elements) control.disabled = Boolean(control.closest("#form [hidden]"));
  }
}
