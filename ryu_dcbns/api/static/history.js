// The stored events of one slice, link or switch, newest first.

import { getJsonOrNull } from "./api.js";
import { createElement, createTable, setChildren } from "./dom.js";
import { describeEvent, formatDateTime } from "./format.js";
import { throttleAsync } from "./throttle.js";

const EVENT_COUNT = 50;
const MIN_FETCH_INTERVAL_MS = 200;

export class EventHistory {
  /** Newest first. */
  events = [];
  #container;
  #subject = null;
  #onChange;
  #fetchEvents = throttleAsync(() => this.#readEvents(), MIN_FETCH_INTERVAL_MS);

  constructor(container, onChange = () => {}) {
    this.#container = container;
    this.#onChange = onChange;
  }

  setSubject(subject) {
    this.#subject = subject;
    this.events = [];
    this.#container.replaceChildren();
    this.#fetchEvents();
  }

  handleEvent({ subject }) {
    if (subject === this.#subject) this.#fetchEvents();
  }

  async #readEvents() {
    const subject = this.#subject;
    const response =
      subject && (await getJsonOrNull(`history?${new URLSearchParams({ subject, limit: EVENT_COUNT })}`));
    if (!response || subject !== this.#subject) return;
    this.events = response.events.toReversed();
    const rows = this.events.map(({ at, kind, actor, message }) => [
      formatDateTime(at),
      createElement("span", {}, ...describeEvent({ kind, message })),
      actor,
    ]);
    setChildren(this.#container, createTable("History", ["Time", "Event", "By"], rows, 1));
    this.#onChange();
  }
}
