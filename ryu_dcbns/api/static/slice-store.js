// The client-side cache of slices. It loads the full list once, then refetches only the slices that events name.

import { requestJson, buildSlicePath } from "./api.js";
import { isSliceEvent } from "./format.js";
import { throttleAsync } from "./throttle.js";

const MIN_FETCH_INTERVAL_MS = 200;
const REMOVAL_KINDS = new Set(["deleted", "expired"]);
// Fetching one slice costs about as much as this many entries of the full list.
const SINGLE_FETCH_COST = 50;
const MIN_FULL_RELOAD_COUNT = 25;

export class SliceStore {
  /** By id, oldest first. A slice's object is replaced when anything but its `promise` changes. */
  slices = new Map();
  isLoaded = false;
  #onChange;
  #needsReload = true;
  #lastEventNumber = null;
  // Maps the id of each stale slice to whether it was deleted.
  #stale = new Map();
  #healthSinceFetch = new Map();
  #scheduleSync = throttleAsync(() => this.#fetchStale(), MIN_FETCH_INTERVAL_MS);

  constructor(onChange) {
    this.#onChange = onChange;
  }

  reload() {
    this.#needsReload = true;
    this.#lastEventNumber = null;
    this.#scheduleSync();
  }

  /** `isReplayed` marks an event from before the connection, which the list that `reload` fetches already reflects. */
  handleEvent({ number, kind, subject }, isReplayed) {
    if (this.#lastEventNumber !== null && number !== this.#lastEventNumber + 1) this.reload();
    this.#lastEventNumber = number;
    if (isReplayed || kind === "refused" || !isSliceEvent(kind)) return;
    // Bounds the memory of a tab that stays hidden.
    if (this.#stale.size > this.slices.size + 1000) this.#needsReload = true;
    if (!this.#needsReload) this.#stale.set(subject, REMOVAL_KINDS.has(kind));
    this.#scheduleSync();
  }

  applyMeasurements(healthById) {
    for (const [id, health] of Object.entries(healthById)) {
      this.#healthSinceFetch?.set(id, health);
      if (this.slices.has(id)) this.slices.get(id).promise = health;
    }
    this.#onChange();
  }

  /** Fetches the slice again, for the fields that change without an event. */
  refreshSlice(id) {
    if (!this.#stale.has(id)) this.#stale.set(id, false);
    this.#scheduleSync();
  }

  /** Stores the response to the dashboard's own request, ahead of its event. */
  putSlice(slice) {
    this.slices.set(slice.id, slice);
    this.#stale.set(slice.id, false);
    this.#scheduleSync();
    this.#onChange();
  }

  async #fetchStale() {
    const stale = [...this.#stale];
    const changed = stale.filter(([, isDeleted]) => !isDeleted).map(([id]) => id);
    const isReload =
      this.#needsReload || changed.length > Math.max(MIN_FULL_RELOAD_COUNT, this.slices.size / SINGLE_FETCH_COST);
    this.#needsReload = false;
    this.#stale.clear();
    this.#healthSinceFetch = new Map();
    try {
      if (isReload) {
        await this.#fetchAll();
      } else {
        for (const [id, isDeleted] of stale) if (isDeleted) this.slices.delete(id);
        await this.#fetchEach(changed);
      }
    } catch {
      this.reload();
    }
    // The responses may be older than measurements that the stream delivered during the fetch.
    const newerHealth = Object.fromEntries(this.#healthSinceFetch);
    this.#healthSinceFetch = null;
    this.applyMeasurements(newerHealth);
  }

  async #fetchAll() {
    const { slices } = await requestJson("GET", "slices");
    const savedDuringFetch = [...this.#stale.keys()].map((id) => this.slices.get(id)).filter(Boolean);
    this.slices = new Map([...slices, ...savedDuringFetch].map((slice) => [slice.id, slice]));
    this.isLoaded = true;
  }

  async #fetchEach(ids) {
    const ignoreNotFound = (error) => (error.status === 404 ? null : Promise.reject(error));
    const responses = await Promise.all(ids.map((id) => requestJson("GET", buildSlicePath(id)).catch(ignoreNotFound)));
    ids.forEach((id, index) => (responses[index] ? this.slices.set(id, responses[index]) : this.slices.delete(id)));
  }
}
