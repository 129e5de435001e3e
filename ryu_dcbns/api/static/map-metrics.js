// The load, style class and description of a link or switch.

import { formatNumber, formatPercent } from "./format.js";

// The controller's threshold. Less can be an artifact of counters read at different times.
const LOSS_THRESHOLD = 0.01;
// Discovery probes keep every link's measured load slightly above zero.
const IDLE_LOAD_THRESHOLD = 0.005;

const MAX_CAPTION_HOSTS = 4;
const LOAD_FIELDS = { booked: "booked_mbps", forecast: "forecast_mbps", measured: "used_mbps" };

export const getLinkLoad = (edge, loadMetric) => edge[LOAD_FIELDS[loadMetric]] / edge.bandwidth_mbps || 0;

export const getNodeLoad = (node) => 1 - node.free_cpu / node.cpu || 0;

export function getLinkStyle(edge, loadMetric) {
  if (edge.isDown) return { className: "down", label: "✕ down", isFault: true };
  if (edge.drained) return { className: "drained", label: "drained", isFault: true };
  if (edge.loss > LOSS_THRESHOLD)
    return { className: "lossy", label: `${formatPercent(edge.loss)} lost`, isFault: true };
  const load = getLinkLoad(edge, loadMetric);
  if (load <= (loadMetric === "measured" ? IDLE_LOAD_THRESHOLD : 1e-9)) return { className: "load0", label: "" };
  const label = load < 0.01 ? "<1%" : `${Math.round(100 * load)}%`;
  return { className: `load${load < 0.5 ? 1 : load <= 0.8 ? 2 : 3}`, label };
}

/** Returns [term, text] pairs, where a false text omits the pair. */
export function listLinkProperties(edge) {
  const formatEnd = (node, port) => (port ? `${node} port ${port}` : node);
  const ends = ["Ends", `${formatEnd(edge.source, edge.source_port)}, ${formatEnd(edge.target, edge.target_port)}`];
  if (edge.isDown) return [ends];
  const formatLoad = (mbps) =>
    mbps !== null && `${formatNumber(mbps)} Mbit/s, ${formatPercent(mbps / edge.bandwidth_mbps || 0)}`;
  return [
    ends,
    ["Capacity", `${formatNumber(edge.bandwidth_mbps)} Mbit/s`],
    ["Booked", formatLoad(edge.booked_mbps)],
    ["Forecast", formatLoad(edge.forecast_mbps)],
    ["Measured", formatLoad(edge.used_mbps)],
    ["Delay", `${formatNumber(edge.delay_ms)} ms`],
    ["Loss", edge.loss !== null && formatPercent(edge.loss)],
    ["Assumed", edge.assumed.join(", ")],
  ];
}

const formatCores = (node) => `${formatNumber(node.cpu - node.free_cpu)} of ${formatNumber(node.cpu)} cores reserved`;

const listHosts = (node, hosts) =>
  hosts
    .filter((host) => host.node === node.id)
    .map((host) => `${host.role} ${host.id} at ${host.ip} on port ${host.port}`);

export function listNodeProperties(node, hosts) {
  return [
    ["Tier", node.tier],
    ["CPU", !node.isDown && formatCores(node)],
    ["Hosts", listHosts(node, hosts).join(", ")],
    ["Assumed", node.assumed?.join(", ")],
  ];
}

const formatNotes = ({ assumed, drained }) =>
  (drained ? ", drained" : "") + (assumed.length ? ` (assumed: ${assumed.join(", ")})` : "");

export function describeLink(edge) {
  if (edge.isDown) return `Link ${edge.id} is down`;
  const parts = [
    `${formatNumber(edge.booked_mbps)} of ${formatNumber(edge.bandwidth_mbps)} Mbit/s booked`,
    edge.forecast_mbps !== edge.booked_mbps && `${formatNumber(edge.forecast_mbps)} forecast`,
    edge.used_mbps !== null && `${formatNumber(edge.used_mbps)} measured`,
    `${formatNumber(edge.delay_ms)} ms`,
    edge.loss !== null && `${formatPercent(edge.loss)} lost`,
  ];
  return `Link ${edge.id}: ${parts.filter(Boolean).join(", ")}${formatNotes(edge)}`;
}

export function describeNode(node, hosts) {
  if (node.isDown) return `Switch ${node.id} is down`;
  const parts = [formatCores(node), ...listHosts(node, hosts).slice(0, MAX_CAPTION_HOSTS)];
  return `Switch ${node.id}, ${node.tier}: ${parts.join(", ")}${formatNotes(node)}`;
}
