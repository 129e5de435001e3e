// The timeline of the slices that have a start or an end time.

import { createElement, getById, setChildren } from "./dom.js";
import { formatCount, formatDateTime, formatNumber } from "./format.js";
import { getPeakMbps, getStartTime } from "./slice-model.js";

const MAX_ROWS = 200;
const MIN_SPAN_S = 60;

export class Calendar {
  #rows = getById("calendar-rows");

  constructor(onSelect) {
    this.#rows.addEventListener("click", ({ target }) => {
      const row = target.closest("button");
      if (row) onSelect(row.value);
    });
  }

  /** `now` is the controller's Unix time. */
  show(slices, selectedId, now) {
    const timed = slices
      .filter((slice) => slice.state === "scheduled" || slice.expires_at !== null)
      .map((slice) => ({ slice, start: getStartTime(slice), end: slice.expires_at ?? Infinity }));
    const lastTime = timed.reduce((last, { start, end }) => Math.max(last, end < Infinity ? end : start), now);
    const spanS = Number(getById("calendar-span").value) || Math.max(MIN_SPAN_S, 1.1 * (lastTime - now));
    const visible = timed.filter(({ start }) => start < now + spanS).sort((a, b) => a.start - b.start);
    const getPercentage = (time) => `${(100 * Math.min(1, Math.max(0, (time - now) / spanS))).toFixed(1)}%`;
    const ticks = [0, 0.5, 1].map((share) => createElement("time", {}, formatDateTime(now + share * spanS)));
    setChildren(getById("calendar-axis"), ...ticks);
    // Rows are updated in place, so that the focused one keeps its focus as time passes.
    const rows = visible.slice(0, MAX_ROWS).map(({ slice, start, end }, index) => {
      const row = this.#rows.children[index] ?? this.#rows.appendChild(createElement("button"));
      const period = `${formatDateTime(start)} to ${end < Infinity ? formatDateTime(end) : "its deletion"}`;
      const rate = `${formatNumber(getPeakMbps(slice))} Mbit/s`;
      const title = `${slice.id}: ${slice.state}, ${rate}, ${period}`;
      const style = `--start: ${getPercentage(start)}; --end: ${getPercentage(end)}`;
      Object.assign(row, { value: slice.id, title, ariaLabel: title, ariaCurrent: slice.id === selectedId, style });
      row.className = `${slice.state}-booking`;
      setChildren(
        row,
        createElement("span", { className: "truncate" }, `${slice.id} `, createElement("small", {}, rate)),
        createElement("i"),
      );
      return row;
    });
    while (this.#rows.childElementCount > rows.length) this.#rows.lastChild.remove();
    const omittedCount = timed.length - rows.length;
    const note =
      omittedCount && `${formatCount(omittedCount, "later slice")} not shown. Search narrows the calendar too.`;
    setChildren(getById("calendar-note"), timed.length ? note : "No slice has a start or an end time.");
  }
}
