// The latest events, newest first.

import { getById, createElement } from "./dom.js";
import { describeEvent, formatDateTime } from "./format.js";
import { throttleToFrame } from "./throttle.js";

const MAX_EVENTS = 100;

export class EventLog {
  #list = getById("events");
  #pending = [];
  #newestAt = -Infinity;
  #replayedUntil = -Infinity;
  #onSelect;
  #render = throttleToFrame(() => {
    this.#list.prepend(
      ...this.#pending
        .splice(0)
        .reverse()
        .map((event) => this.#createEntry(event)),
    );
    while (this.#list.childElementCount > MAX_EVENTS) this.#list.lastChild.remove();
  });

  constructor(onSelect) {
    this.#onSelect = onSelect;
  }

  /** Call on each new connection, which starts by replaying the controller's retained events. */
  expectReplay() {
    this.#replayedUntil = this.#newestAt;
  }

  addEvent(event) {
    if (event.at <= this.#replayedUntil) return;
    this.#newestAt = event.at;
    if (this.#pending.push(event) > MAX_EVENTS) this.#pending.shift();
    this.#render();
  }

  #createEntry({ at, kind, subject, message }) {
    // Excluded from the tab order: the slice list offers the same selection by keyboard.
    const name = createElement(
      "button",
      { className: "link", tabIndex: -1, onclick: () => this.#onSelect(subject) },
      subject,
    );
    const content = describeEvent({ kind, message }, kind === "refused" ? subject : name);
    return createElement(
      "li",
      {},
      createElement("time", { className: "muted" }, formatDateTime(at)),
      createElement("span", {}, ...content),
    );
  }
}
