// The header's summary values and connection status.

import { createElement, getById, setChildren } from "./dom.js";
import { formatNumber, createBadge, formatCount, formatPercent, formatTime } from "./format.js";

const STATES = { 1: "light", 2: "medium", 3: "heavy" };

function formatReservedRatio(items, totalField, getReserved) {
  const total = Math.sumPrecise(items.map((item) => item[totalField]));
  return total ? formatPercent(Math.sumPrecise(items.map(getReserved)) / total) : "–";
}

export function renderNetworkSummary({ state, nodes, edges, down_nodes, down_edges }) {
  const downCount = down_nodes.length + down_edges.length;
  setChildren(getById("state"), `${state} of 3: ${STATES[state]} load`);
  setChildren(
    getById("bandwidth-reserved"),
    formatReservedRatio(edges, "bandwidth_mbps", (edge) => edge.booked_mbps),
  );
  setChildren(
    getById("cpu-reserved"),
    formatReservedRatio(nodes, "cpu", (node) => node.cpu - node.free_cpu),
  );
  setChildren(
    getById("network-size"),
    `${formatCount(nodes.length, "switch", "switches")}, ${formatCount(edges.length, "link")}`,
    downCount && createElement("span", { className: "violated" }, `, ${formatNumber(downCount)} down`),
  );
}

export function renderSlaCounts(slices) {
  const counts = { met: 0, violated: 0, idle: 0 };
  for (const slice of slices) {
    const status = slice.state === "scheduled" ? slice.state : slice.promise.status;
    counts[status] = (counts[status] ?? 0) + 1;
  }
  const createCountBadge = ([status, count]) =>
    Object.assign(createBadge(status, `${formatNumber(count)} ${status}`), !count && { className: "muted" });
  setChildren(getById("sla-counts"), ...Object.entries(counts).map(createCountBadge));
}

export function renderConnected() {
  setChildren(getById("connection"), "● Live");
  getById("unreachable").hidden = true;
}

export function renderDisconnected(errorMessage, lastMessageAt) {
  const cause = errorMessage
    ? `The controller rejected the connection: ${errorMessage}.`
    : "The controller is unreachable.";
  const age = lastMessageAt ? ` Last update: ${formatTime(lastMessageAt)}.` : "";
  setChildren(getById("connection"), "○ Offline");
  setChildren(getById("unreachable"), `${cause}${age} Reconnecting…`);
  getById("unreachable").hidden = false;
}
