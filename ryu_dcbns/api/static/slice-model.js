// One view of the API's chain, multipoint and graph documents, and of their plans and candidates.

export const isChain = (slice) => !slice.nodes && !slice.endpoints;
export const getShapeName = (slice) => (slice.nodes ? "graph" : (slice.connectivity ?? "any-to-any"));

/** A path is a list of nodes, and a tree a list of [parent, child] pairs. Returns a list of paths. */
const listPaths = (route) => (Array.isArray(route[0]) ? route : [route]);

/** Returns {paths, links, backupLinks, backupNodes}. A candidate names no links, so its `links` is undefined. */
export function getFootprint({ route, route_links, backup = [], link_mapping = [], link_ids, backup_link_ids = [] }) {
  return {
    paths: route?.length ? [route] : link_mapping.flatMap(listPaths),
    links: route_links ?? link_ids?.flat(),
    backupLinks: [...backup.flatMap((segment) => segment.route_links), ...backup_link_ids.flat()],
    backupNodes: backup.flatMap((segment) => segment.route),
  };
}

/** Returns [{id, name, cpu, node}]. `name` is null for a CPU reservation, and `node` undefined if it is unplaced. */
export function listFunctions(slice) {
  if (slice.function_nodes)
    return (slice.cpu ?? slice.function_nodes).map((cpu, index) => ({
      name: slice.functions?.[index] ?? null,
      cpu,
      node: slice.function_nodes[index],
    }));
  return (slice.nodes ?? [])
    .filter((node) => node.cpu !== null)
    .map(({ id, cpu, function: name = null }) => ({ id, name, cpu, node: slice.node_mapping[id] }));
}

/** Returns [{name, ip, node}]. `ip` is empty for a VLAN, and `node` undefined for a chain without a route. */
export function listHosts(slice) {
  if (slice.hosts) return Object.values(slice.hosts);
  if (!slice.source) return [];
  return [
    { name: formatEndpoint(slice.source), ip: slice.source_ip, node: slice.route[0] },
    { name: slice.server_name, ip: slice.server, node: slice.route.at(-1) },
  ];
}

/** The highest rate of any one direction. */
export const getPeakMbps = (slice) =>
  Math.max(
    0,
    ...(slice.links ?? [slice]).flatMap((link) => [link.bandwidth_mbps ?? 0, link.reverse_bandwidth_mbps ?? 0]),
  );

export const getMeasuredMbps = ({ forward, reverse }) => Math.max(0, forward.rate_mbps, reverse.rate_mbps);

/** The SLA status, or the state if that says more. */
export const getStatus = (slice) => (slice.state === "active" ? slice.promise.status : slice.state);

/** Unix time. */
export const getStartTime = (slice) => Math.max(slice.created_at, Date.parse(slice.start_at) / 1000 || 0);

/** Whether the slice is still on the route of `candidate`. A failover changes the route without a decision. */
export function isOnCandidate(slice, candidate) {
  const field = isChain(slice) ? "route" : "link_mapping";
  return JSON.stringify(slice[field]) === JSON.stringify(candidate[field]);
}

export const formatEndpoint = (end) => (end?.vlan ? `${end.node}:${end.port}.${end.vlan}` : end);

export function parseEndpoint(text) {
  const [, node, port, vlan] = text.match(/^(.+):(\d+)\.(\d+)$/) ?? [];
  return node ? { node, port: Number(port), vlan: Number(vlan) } : text;
}

export const formatMatch = (match) =>
  Object.entries(match ?? {})
    .filter(([, value]) => value !== null)
    .map(([name, value]) => `${name}=${value}`)
    .join(", ");
