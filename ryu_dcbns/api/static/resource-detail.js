// The panel of the selected link or switch: its load, its history, and draining it.

import { requestJson } from "./api.js";
import { getById, createElement, createTable, setChildren, setProperties } from "./dom.js";
import { createResult } from "./form-results.js";
import { formatCount } from "./format.js";
import { EventHistory } from "./history.js";
import { listLinkProperties, listNodeProperties } from "./map-metrics.js";

const MAX_LISTED_SLICES = 50;

export class ResourceDetail {
  history = new EventHistory(getById("resource-history"));
  // {isLink, id}, or null.
  #resource = null;
  #isDrained = false;
  #listeners;

  /** `listeners` is {onDrained, onSelectSlice}. */
  constructor(listeners) {
    this.#listeners = listeners;
    getById("drain-dry-run").addEventListener("click", () => this.#setDrained(true, true));
    getById("drain").addEventListener("click", () => this.#setDrained(!this.#isDrained, false));
  }

  /** `item` is the resource's document, and `mayDrain` is false for a tenant. */
  show(resource, item, hosts, mayDrain) {
    if (resource !== this.#resource) {
      this.history.setSubject(resource?.id ?? null);
      getById("drain-result").replaceChildren();
    }
    this.#resource = resource;
    if (!resource) return;
    this.#isDrained = item.drained;
    const states = [item.isDown && "✕ down", item.drained && "drained"].filter(Boolean);
    setChildren(getById("resource-title"), `${resource.isLink ? "Link" : "Switch"} ${resource.id}`);
    setChildren(getById("resource-status"), states.join(", ") || "up");
    getById("resource-status").className = `grow ${item.isDown ? "violated" : "muted"}`;
    setChildren(getById("drain"), item.drained ? "Undrain" : "Drain");
    getById("drain").hidden = !mayDrain;
    getById("drain-dry-run").hidden = !mayDrain || item.drained;
    setProperties(
      getById("resource-properties"),
      resource.isLink ? listLinkProperties(item) : listNodeProperties(item, hosts),
    );
  }

  async #setDrained(drained, isDryRun) {
    const resource = this.#resource;
    const path = `${resource.isLink ? "links" : "nodes"}/${encodeURIComponent(resource.id)}?dry_run=${isDryRun}`;
    const content = await requestJson("PATCH", path, JSON.stringify({ drained })).then(
      (response) => this.#renderResult(response, drained, isDryRun),
      (error) => [createResult("failure", error.status ? "✕ Failed:" : "✕ Outcome unknown:", error.message)],
    );
    if (resource === this.#resource) getById("drain-result").replaceChildren(...content.filter(Boolean));
    this.#listeners.onDrained();
  }

  #renderResult({ moved, stranded }, drained, isDryRun) {
    if (!drained) return [createResult("success", "✓ Undrained.", "It accepts slices again.")];
    const count = formatCount(moved.length, "slice");
    const summary = isDryRun ? `${count} would move. Nothing was changed.` : `${count} moved.`;
    const rows = stranded
      .slice(0, MAX_LISTED_SLICES)
      .map(({ id, reason }) => [
        createElement("button", { className: "link", onclick: () => this.#listeners.onSelectSlice(id) }, id),
        reason,
      ]);
    return [
      createResult(stranded.length ? "failure" : "success", isDryRun ? "Dry run:" : "Drained:", summary),
      createTable(`No other route fits ${formatCount(stranded.length, "slice")}`, ["Slice", "Reason"], rows, 1),
    ];
  }
}
