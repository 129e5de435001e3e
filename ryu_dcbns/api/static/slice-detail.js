// The detail panel: the selected slice's request, SLA status, route and candidates, and its deletion.

import { requestJson, getJsonOrNull, buildSlicePath, downloadFile } from "./api.js";
import { createCandidateTable } from "./candidates.js";
import { getById, createElement, setChildren, setProperties } from "./dom.js";
import { formatNumber, createSliceBadge } from "./format.js";
import { EventHistory } from "./history.js";
import { throttleAsync } from "./throttle.js";
import { SliceChart } from "./slice-chart.js";
import { getFootprint, isOnCandidate } from "./slice-model.js";
import { createConnectionTable, createFunctionTable, listSliceProperties } from "./slice-properties.js";

const MIN_FETCH_INTERVAL_MS = 100;
const ERROR_DISPLAY_MS = 10_000;

export class SliceDetail {
  history = new EventHistory(getById("slice-history"), () => this.show(this.#slice));
  #chart = new SliceChart();
  #slice = null;
  #renderedDecision = null;
  #errorMessage = null;
  #onPreview;
  #fetchDecision = throttleAsync(() => this.#readDecision(), MIN_FETCH_INTERVAL_MS);
  #fetchHistory = throttleAsync(() => this.#readHistory(), MIN_FETCH_INTERVAL_MS);

  constructor(onPreview) {
    this.#onPreview = onPreview;
    getById("functions").addEventListener("click", ({ target }) => target.value && this.#downloadOutput(target.value));
  }

  show(slice) {
    const previous = this.#slice;
    this.#slice = slice;
    if (!slice) return;
    if (!isSameSlice(slice, previous)) {
      this.#errorMessage = this.#renderedDecision = null;
      this.#chart.clear();
      this.#fetchHistory();
      this.history.setSubject(slice.id);
      getById("candidates").replaceChildren();
    }
    if (slice !== previous) this.#fetchDecision();
    const { status, evidence, forward, reverse } = slice.promise;
    const excess = Math.max(forward.over_rate_mbps, reverse.over_rate_mbps);
    const policingNote = excess > 0 ? `; the sender is ${formatNumber(excess)} Mbit/s over its rate` : "";
    setChildren(getById("detail-title"), slice.id);
    setChildren(getById("detail-status"), createSliceBadge(slice));
    getById("sla-detail").className =
      this.#errorMessage || slice.reason || status === "violated" ? "violated" : "muted";
    setChildren(getById("sla-detail"), this.#errorMessage ?? slice.reason ?? evidence + policingNote);
    setProperties(getById("properties"), listSliceProperties(slice, this.history.events));
    setChildren(getById("connections"), createConnectionTable(slice));
    setChildren(getById("functions"), createFunctionTable(slice));
  }

  /** Fetches the history, since the stream has only the latest status and can miss a brief violation. */
  applyMeasurements(healthById) {
    if (this.#slice && Object.hasOwn(healthById, this.#slice.id)) this.#fetchHistory();
  }

  confirmDelete() {
    const [dialog, id] = [getById("delete-dialog"), this.#slice.id];
    setChildren(getById("delete-title"), `Delete ${id}?`);
    dialog.returnValue = "";
    dialog.onclose = () => dialog.returnValue === "delete" && this.#deleteSlice(id);
    dialog.showModal();
  }

  async #deleteSlice(id) {
    try {
      await requestJson("DELETE", buildSlicePath(id));
      getById("slice-list").focus();
    } catch (error) {
      this.#showError(`Could not delete ${id}: ${error.message}`);
    }
  }

  #downloadOutput(functionId) {
    const { id } = this.#slice;
    downloadFile(
      `${buildSlicePath(id)}/functions/${encodeURIComponent(functionId)}/output`,
      `${id}-${functionId}`,
    ).catch((error) => this.#showError(`Could not download the output of ${functionId}: ${error.message}`));
  }

  #showError(message) {
    this.#errorMessage = message;
    this.show(this.#slice);
    setTimeout(() => (this.#errorMessage = null), ERROR_DISPLAY_MS);
  }

  /** Returns null if the selection changed while the request was in flight. */
  async #fetchResource(resource) {
    const slice = this.#slice;
    const response = slice && (await getJsonOrNull(`${buildSlicePath(slice.id)}/${resource}`));
    return response && isSameSlice(slice, this.#slice) ? response : null;
  }

  async #readHistory() {
    const history = await this.#fetchResource("history");
    if (history) this.#chart.addSamples(history.samples);
  }

  async #readDecision() {
    const decision = await this.#fetchResource("decision");
    if (!decision) return;
    const candidates = decision.candidates.map((each) => ({
      ...each,
      chosen: each.chosen && isOnCandidate(this.#slice, each),
    }));
    const isPlaced = getFootprint(this.#slice).paths.length > 0;
    const isCurrent = candidates.some(({ chosen }) => chosen);
    const title = isCurrent ? "Why this route" : isPlaced ? "Before it moved" : "Why its last route";
    const json = JSON.stringify([title, candidates]);
    if (this.#renderedDecision === json) return;
    this.#renderedDecision = json;
    this.#onPreview(null);
    getById("candidates").replaceChildren(
      candidates.length
        ? createCandidateTable(title, candidates, this.#onPreview)
        : createElement("p", { className: "muted" }, "The controller no longer has the candidates for this slice."),
    );
  }
}

// An id can be reused after a slice is deleted.
const isSameSlice = (slice, other) => slice.id === other?.id && slice.created_at === other.created_at;
