// The virtualized slice list, newest first. Only the visible rows are in the DOM.

import { getById, createElement, setChildren, getRemPx } from "./dom.js";
import { formatNumber, createSliceBadge, formatType } from "./format.js";
import { getMeasuredMbps, getPeakMbps, getStatus } from "./slice-model.js";
import { SliceSearch } from "./slice-search.js";
import { throttleToFrame } from "./throttle.js";

const ROW_REM = 1.6;
const OVERSCAN_ROWS = 4;

export class SliceList {
  search = new SliceSearch();
  /** The slices that pass the search and the filter, newest first. */
  matches = [];
  #list = getById("slice-list");
  #rows = getById("slice-rows");
  // Null until the first response.
  #slices = null;
  #selectedId = null;
  #onSelect;

  constructor(onSelect, onFilter) {
    this.#onSelect = onSelect;
    const render = throttleToFrame(() => this.#render());
    this.#list.addEventListener("scroll", render);
    new ResizeObserver(render).observe(this.#list);
    this.#list.addEventListener("keydown", (event) => this.#handleKey(event));
    // A click event would be lost if the row were re-rendered between mousedown and mouseup.
    this.#rows.addEventListener("mousedown", (event) => {
      const row = event.target.closest("[role=option]");
      if (row) onSelect(row.dataset.id);
    });
    for (const control of [getById("search"), getById("status-filter")]) {
      control.addEventListener("input", () => {
        this.#list.scrollTop = 0;
        this.#applyFilter();
        this.#render();
        onFilter();
      });
    }
    getById("search").addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !this.matches.length) return;
      this.#list.focus();
      onSelect(this.matches[0].id);
    });
  }

  show(slices, selectedId) {
    const height = ROW_REM * getRemPx();
    const topIndex = Math.floor(this.#list.scrollTop / height);
    const topId = this.#list.scrollTop > 0 && this.matches[topIndex]?.id;
    this.#slices = slices.toReversed();
    this.#applyFilter();
    // Anchor the scroll position to the top visible row when rows above it are added or removed.
    const newTopIndex = topId ? this.#indexOf(topId) : -1;
    if (newTopIndex >= 0 && newTopIndex !== topIndex) this.#list.scrollTop += (newTopIndex - topIndex) * height;
    if (selectedId !== this.#selectedId) this.#scrollToRow(this.#indexOf(selectedId), height);
    this.#selectedId = selectedId;
    this.#render();
  }

  #indexOf(id) {
    return this.matches.findIndex((slice) => slice.id === id);
  }

  #applyFilter() {
    if (!this.#slices) return;
    const [query, status] = [getById("search").value, getById("status-filter").value];
    const isMatch = this.search.compileQuery(query);
    const hasStatus = (slice) => getStatus(slice).replace("degraded", "violated") === status;
    this.matches = this.#slices.filter((slice) => (!status || hasStatus(slice)) && isMatch(slice));
    const total = formatNumber(this.#slices.length);
    setChildren(
      getById("slice-count"),
      query.trim() || status ? `${formatNumber(this.matches.length)} of ${total}` : total,
    );
    this.#rows.style.height = `${this.matches.length * ROW_REM}rem`;
  }

  #scrollToRow(index, height) {
    if (index < 0) return;
    const minScrollTop = (index + 1) * height - this.#list.clientHeight;
    this.#list.scrollTop = Math.min(Math.max(this.#list.scrollTop, minScrollTop), index * height);
  }

  #render() {
    if (!this.#slices) return;
    const height = ROW_REM * getRemPx();
    const first = Math.max(0, Math.floor(this.#list.scrollTop / height) - OVERSCAN_ROWS);
    const visible = this.matches.slice(first, first + Math.ceil(this.#list.clientHeight / height) + 2 * OVERSCAN_ROWS);
    const rows = visible.map((slice, offset) => this.#createRow(slice, first + offset));
    const emptyText = this.#slices.length ? "No slice matches." : "No slices yet. Create one with New slice.";
    setChildren(this.#rows, ...rows, !rows.length && createElement("p", { className: "placeholder" }, emptyText));
    this.#list.setAttribute("aria-activedescendant", rows.find((row) => row.ariaSelected === "true")?.id ?? "");
  }

  #createRow(slice, index) {
    const [measured, guaranteed] = [getMeasuredMbps(slice.promise), getPeakMbps(slice)];
    const percentage = Math.min(100, Math.round((100 * measured) / guaranteed));
    const row = createElement(
      "div",
      {
        id: `slice-row-${index}`,
        className: "slice-row",
        role: "option",
        ariaSelected: slice.id === this.#selectedId,
        ariaPosInSet: index + 1,
        ariaSetSize: this.matches.length,
        style: `top: ${index * ROW_REM}rem`,
      },
      createElement("span", { className: "truncate", title: slice.id }, slice.id),
      createElement("span", {}, formatType(slice.type)),
      createElement(
        "span",
        { className: "rate" },
        createElement("span", { className: "gauge", style: `--percentage: ${percentage}%` }),
        createElement("span", { className: "truncate" }, `${formatNumber(measured)} / ${formatNumber(guaranteed)}`),
      ),
      createSliceBadge(slice),
    );
    row.dataset.id = slice.id;
    return row;
  }

  #handleKey(event) {
    const index = this.#indexOf(this.#selectedId);
    const pageSize = Math.floor(this.#list.clientHeight / (ROW_REM * getRemPx()));
    const last = this.matches.length - 1;
    const targetIndex = {
      ArrowDown: index + 1,
      ArrowUp: index - 1,
      PageDown: index + pageSize,
      PageUp: index - pageSize,
      Home: 0,
      End: last,
    }[event.key];
    if (targetIndex === undefined || last < 0) return;
    event.preventDefault();
    this.#onSelect(this.matches[Math.max(0, Math.min(last, targetIndex))].id);
  }
}
