// The text and tables that describe one slice.

import { createElement, createTable } from "./dom.js";
import {
  createBadge,
  formatCount,
  formatDateTime,
  formatNumber,
  formatPaths,
  formatPercent,
  formatRatio,
  formatRoute,
  formatType,
} from "./format.js";
import {
  formatMatch,
  getMeasuredMbps,
  getShapeName,
  getStartTime,
  isChain,
  listFunctions,
  listHosts,
} from "./slice-model.js";

// A failover is followed at once by a move that restores the backup, so the last move alone would hide its cause.
const MAX_LISTED_MOVES = 2;

const joinParts = (...parts) => parts.filter(Boolean).join(", ");
const getLoss = ({ forward, reverse }) => Math.max(forward.loss, reverse.loss);

function formatRates({ bandwidth_mbps, reverse_bandwidth_mbps }) {
  const reverse =
    reverse_bandwidth_mbps && reverse_bandwidth_mbps !== bandwidth_mbps
      ? `, ${formatNumber(reverse_bandwidth_mbps)} in reverse`
      : "";
  return `${formatNumber(bandwidth_mbps)} Mbit/s${reverse}`;
}

function formatRequest(slice) {
  return joinParts(
    formatType(slice.type),
    !isChain(slice) && getShapeName(slice),
    !slice.nodes && formatRates(slice) + (slice.endpoints ? " per site" : ""),
    slice.max_rtt_ms !== null && `RTT ≤ ${formatNumber(slice.max_rtt_ms)} ms`,
    "max_loss" in slice && `loss ≤ ${formatRatio(slice.max_loss)}`,
    slice.max_links !== null && `up to ${formatCount(slice.max_links, "link")}`,
    slice.priority !== 0 && `priority ${slice.priority}`,
    slice.preempt && "may preempt",
    slice.tenant && `tenant ${slice.tenant}`,
  );
}

const formatFunction = ({ id, name, cpu, node }) =>
  [name ?? id, formatCount(cpu, "core"), node && `on ${node}`].filter(Boolean).join(" ");

function formatMeasurements(health) {
  return joinParts(
    `${formatNumber(getMeasuredMbps(health))} Mbit/s`,
    health.rtt_ms !== null && `RTT ${formatNumber(health.rtt_ms)} ms`,
    `${formatPercent(getLoss(health))} lost`,
  );
}

function formatAvailability({ availability, achieved_availability: achieved = null }) {
  return `${formatRatio(availability)} requested, ${achieved === null ? "not yet measured" : `${formatRatio(achieved)} achieved`}`;
}

function formatMoves({ moves, created_at }, events) {
  const reasons = events
    .filter(({ kind, at }) => (kind === "moved" || kind === "recovered") && at >= created_at)
    .slice(0, MAX_LISTED_MOVES)
    .reverse()
    .map(({ at, message }) => `; ${formatDateTime(at)}, ${message.split("; now on ")[0]}`);
  return formatCount(moves, "time") + reasons.join("");
}

function formatSliceRoute(slice) {
  if (!isChain(slice)) return formatPaths(slice);
  const [source, destination] = listHosts(slice);
  return slice.route.length ? formatRoute([source.name, ...slice.route, destination.name]) : "none";
}

/** Returns [term, text] pairs, where a false text omits the pair. `events` is its history, newest first. */
export function listSliceProperties(slice, events) {
  const backups = slice.backup?.map((segment) => formatRoute(segment.route)) ?? slice.backup_link_ids.flat();
  const period = joinParts(
    slice.start_at && `starts ${formatDateTime(getStartTime(slice))}`,
    slice.expires_at !== null && `expires ${formatDateTime(slice.expires_at)}`,
  );
  const constraints = joinParts(
    slice.via?.length && `via ${slice.via.join(" › ")}`,
    slice.avoid?.length && `avoids ${slice.avoid.join(" ")}`,
    slice.disjoint_from && `disjoint from ${slice.disjoint_from}`,
  );
  const hasTraffic = slice.state === "active" && slice.promise.status !== "idle";
  return [
    ["Measured", hasTraffic && formatMeasurements(slice.promise)],
    ["Request", formatRequest(slice)],
    ["Availability", slice.availability < 1 && formatAvailability(slice)],
    ["Period", period],
    ["Match", joinParts(formatMatch(slice.match), !slice.direct && "only to the slice’s address")],
    ["Constraints", constraints],
    [
      "VNFs",
      joinParts(
        ...listFunctions(slice)
          .filter(({ name }) => !(name && slice.function_instances))
          .map(formatFunction),
      ),
    ],
    ["Route", joinParts(formatSliceRoute(slice), isChain(slice) && slice.address && `address ${slice.address}`)],
    ["Backup", slice.protected && (joinParts(...backups) || "none at present")],
    ["Moved", slice.moves > 0 && formatMoves(slice, events)],
  ];
}

export function createConnectionTable({ connections = [], promise, state }) {
  const rows = connections.map((connection) => {
    const { source, target, link, address, match, status } = connection;
    const health = promise.connections.find((each) => each.link === link && each.source === source);
    const details = joinParts(
      formatRates(connection),
      address,
      formatMatch(match),
      health && health.status !== "idle" && `measured ${formatMeasurements(health)}`,
      health?.status === "violated" && health.evidence,
    );
    // `promise` is newer than the rest of the document.
    const badge = createBadge(state === "active" ? (health?.status ?? promise.status) : status);
    return [target ? `${source} – ${target}` : `from ${source}`, details, badge];
  });
  return createTable("Connections", ["Ends", "Rate and address", "SLA"], rows, 1);
}

/** A download button has the function's id as its value. */
export function createFunctionTable({ function_instances = [] }) {
  const rows = function_instances.map(({ id, name, node, cpu, state, restarts, has_output }) => [
    name,
    joinParts(`${formatCount(cpu, "core")} on ${node}`, restarts && formatCount(restarts, "restart")),
    createElement("span", { className: state === "running" ? "met" : "violated" }, state),
    has_output &&
      createElement(
        "button",
        { className: "link", value: id, ariaLabel: `Download the output of ${name}` },
        "Download",
      ),
  ]);
  return createTable("Running functions", ["Function", "Placement", "State", "Output"], rows, 1);
}
