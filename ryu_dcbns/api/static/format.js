// Formatting of numbers, times and names.

import { createElement } from "./dom.js";
import { getFootprint, getStatus } from "./slice-model.js";

const numberFormat = new Intl.NumberFormat("en", {
  maximumFractionDigits: 1,
  maximumSignificantDigits: 2,
  roundingPriority: "morePrecision",
});
const timeFormat = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const dateTimeFormat = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "medium" });
const FAILURE_KINDS = /^(refused|violated|degraded|at_risk|preempted|.*_failed|.*_down)$/;
const RECOVERY_KINDS = /^(met|moved|recovered)$/;
const TYPE_NAMES = { embb: "eMBB", urllc: "uRLLC", mmtc: "mMTC" };
const STATUS_ICONS = { met: "✓", violated: "✕", degraded: "✕", idle: "○", scheduled: "◷" };

export const isSliceEvent = (kind) => !/^(link_|switch_|(un)?drained$|reload)/.test(kind);
export const formatNumber = (value) => numberFormat.format(value);
export const formatPercent = (ratio) => `${formatNumber(100 * ratio)}%`;
/** Unrounded, since 99.99% must not read as 100%. */
export const formatRatio = (ratio) => `${+(100 * ratio).toPrecision(6)}%`;
export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${formatNumber(count)} ${count === 1 ? singular : plural}`;
export const formatTime = (seconds) => timeFormat.format(seconds * 1000);
/** Omits today's date. */
export function formatDateTime(seconds) {
  const isToday = new Date(seconds * 1000).toDateString() === new Date().toDateString();
  return (isToday ? timeFormat : dateTimeFormat).format(seconds * 1000);
}
export const formatType = (type) => TYPE_NAMES[type] ?? type;
export const formatRoute = (route) => route.join(" › ");

/** Takes a slice, a plan or a candidate. */
export const formatPaths = (slice) => getFootprint(slice).paths.map(formatRoute).join(", ") || "none";

/** Returns the parts of an event's text. `subject` is shown first, unless the message already names it. */
export function describeEvent({ kind, message }, subject) {
  const className = FAILURE_KINDS.test(kind) ? "violated" : RECOVERY_KINDS.test(kind) ? "met" : "";
  if (!isSliceEvent(kind)) return [createElement("span", { className }, message)];
  const kindLabel = createElement("b", { className }, kind.replace("refused", "rejected").replaceAll("_", " "));
  return [subject, " ", kindLabel, ` ${message}`];
}

export function createBadge(status, text = status) {
  return createElement(
    "span",
    { className: status === "degraded" ? "violated" : status },
    `${STATUS_ICONS[status]} ${text}`,
  );
}

export const createSliceBadge = (slice) => createBadge(getStatus(slice));
