// The panel that creates, dry-runs and resizes slices.

import { ApiError, requestJson, buildSlicePath } from "./api.js";
import { getById, createElement, setChildren } from "./dom.js";
import { dropNulls } from "./form-fields.js";
import { renderError, renderPlans } from "./form-results.js";
import { RequestForm } from "./request-form.js";

export class Editor {
  isOpen = false;
  /** The map highlight for the last response. */
  highlight = null;
  form = new RequestForm();
  #panel = getById("editor");
  #resizedId = null;
  #initialValues = {};
  // The unsent new slice, kept while the form is closed or resizes another.
  #draft = null;
  #defaultSource = null;
  #previousFocus = null;
  #listeners;

  /** `listeners` is {onChange, onSaved, onPreview}. */
  constructor(listeners) {
    this.#listeners = listeners;
    const { element } = this.form;
    element.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#submitForm(event.submitter?.value === "dry-run");
    });
    // Implicit submission would use the form's first button, which is the dry run.
    element.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.isComposing || !event.target.matches("input:not([type=file]), select")) return;
      event.preventDefault();
      element.requestSubmit(getById("submit"));
    });
    element.addEventListener("input", () => this.#showResult());
    getById("close-editor").addEventListener("click", () => this.close());
    getById("reset-form").addEventListener("click", () => {
      this.form.showBlank(this.#defaultSource);
      this.#showResult();
    });
  }

  openNew(hosts) {
    setChildren(
      getById("hosts"),
      ...hosts.map(({ id, ip, role, node }) => createElement("option", { value: id }, `${role} ${ip} on ${node}`)),
    );
    this.#defaultSource ??= hosts.find((host) => host.role === "user")?.id;
    this.#saveDraft();
    if (this.#draft) this.form.restoreDraft(this.#draft);
    else this.form.showBlank(this.#defaultSource);
    this.#openForm(null, "New slice", "Create", this.#draft ? "shape" : "type");
  }

  openResize(slice) {
    this.#saveDraft();
    this.form.showSlice(slice);
    this.#openForm(slice.id, `Resize ${slice.id}`, "Apply", slice.nodes ? "max_rtt_ms" : "bandwidth_mbps").select();
  }

  close() {
    this.#saveDraft();
    this.isOpen = false;
    this.#showResult();
    // The body is not focusable, so focus would stay in a hidden field and capture the next shortcut.
    const canRestoreFocus = this.#previousFocus !== document.body && this.#previousFocus?.checkVisibility();
    (canRestoreFocus ? this.#previousFocus : getById("slice-list")).focus();
  }

  #saveDraft() {
    if (this.isOpen && this.#resizedId === null) this.#draft = this.form.isEdited ? this.form.saveDraft() : null;
  }

  #openForm(resizedId, title, action, firstField) {
    if (!this.isOpen) this.#previousFocus = document.activeElement;
    this.isOpen = true;
    this.#resizedId = resizedId;
    this.#initialValues = this.form.readValues();
    setChildren(getById("editor-title"), title);
    setChildren(getById("submit"), action);
    this.#showResult();
    const control = this.form.getControl(firstField);
    control.focus();
    return control;
  }

  #buildRequest(isDryRun) {
    const values = this.form.readValues();
    if (this.#resizedId === null)
      return ["POST", `slices?dry_run=${isDryRun}`, values.document ?? JSON.stringify(dropNulls(values))];
    // Send only the edited fields, so that another client's changes to the others are not overwritten.
    const changes = Object.entries(values).filter(
      ([name, value]) => JSON.stringify(value) !== JSON.stringify(this.#initialValues[name]),
    );
    return ["PATCH", buildSlicePath(this.#resizedId), changes.length && JSON.stringify(Object.fromEntries(changes))];
  }

  async #submitForm(isDryRun) {
    if (this.#panel.ariaBusy === "true") return;
    const [method, path, body] = this.#buildRequest(isDryRun);
    if (!body) return this.close();
    const { onSaved, onPreview } = this.#listeners;
    const [initialValues, isDocument] = [this.#initialValues, "document" in this.form.readValues()];
    this.#panel.ariaBusy = true;
    const response = await requestJson(method, path, body).catch((error) => error);
    this.#panel.ariaBusy = false;
    // The form was closed or reopened while the request was in flight.
    if (!this.isOpen || initialValues !== this.#initialValues) return;
    const slices = response.slices ?? [response];
    if (response instanceof ApiError) {
      const { links, nodes } = response.body;
      const onSuggestion = (field, value) => this.#applySuggestion(field, value);
      const content = renderError(response, isDocument ? null : this.form, onSuggestion, onPreview);
      this.#showResult(content, links && { blockedLinks: links, blockedNodes: nodes });
    } else if (isDryRun) {
      this.#showResult(renderPlans(slices, onPreview), slices[0]);
    } else {
      slices.forEach(onSaved);
      if (method === "POST") this.form.showBlank((this.#defaultSource = slices[0].source ?? this.#defaultSource));
      this.close();
    }
  }

  #applySuggestion(field, value) {
    // Only the VNFs that ask for more than the suggested cores need to shrink.
    const cores = this.form.readValues().cpu;
    this.form.setValue(field, field === "cpu" && cores.length ? cores.map((each) => Math.min(each, value)) : value);
    this.#showResult();
    getById("submit").focus();
  }

  #showResult(content = [], highlight = null) {
    getById("form-result").replaceChildren(...content.filter(Boolean));
    this.highlight = highlight;
    this.#listeners.onPreview(null);
    this.#listeners.onChange();
    if (content.length) getById("form-result").firstChild.scrollIntoView({ block: "nearest" });
  }
}
