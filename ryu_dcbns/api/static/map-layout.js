// A deterministic layered layout: one band per tier, with neighboring switches close together.

const TIERS = ["access", "transport", "core"];
const MAX_SINGLE_ROW_COUNT = 12;
const SWEEP_COUNT = 8;
const compareNames = new Intl.Collator("en", { numeric: true }).compare;

/** Returns {bands: [{tier, top, height}], positions: Map of id to {x, y}, spacing: the minimum distance in a row or column}. */
export function computeLayout(nodes, edges, { left, right, height }) {
  const tiers = TIERS.map((tier) => ({
    tier,
    ids: nodes
      .filter((node) => (node.tier ?? "transport") === tier)
      .map((node) => node.id)
      .sort(compareNames),
  })).filter(({ ids }) => ids.length);
  const getWeight = ({ ids }) => Math.sqrt(Math.max(ids.length, MAX_SINGLE_ROW_COUNT));
  const totalWeight = tiers.reduce((total, tier) => total + getWeight(tier), 0);
  let top = 0;
  const bands = tiers.map((tier) => {
    const band = { ...tier, top, height: (height * getWeight(tier)) / totalWeight };
    top += band.height;
    return { ...band, ...computeGrid(band, left, right - left) };
  });
  const spacing = Math.min(...bands.map((band) => band.spacing));
  return { bands, spacing, positions: reduceCrossings(bands, edges) };
}

function computeGrid({ ids, top, height }, left, width) {
  const rows =
    ids.length <= MAX_SINGLE_ROW_COUNT ? 1 : Math.max(2, Math.round(Math.sqrt((ids.length * height) / width)));
  const stagger = rows > 1 ? 0.5 : 0;
  const step = width / (Math.ceil(ids.length / rows) + stagger);
  // Slots run left to right. Odd rows are offset, so that a vertical link does not cross the switch between its ends.
  const slots = ids.map((_, index) => ({
    x: left + step * (Math.floor(index / rows) + 0.5 + stagger * ((index % rows) % 2)),
    y: top + (height * ((index % rows) + 0.5)) / rows,
  }));
  return { slots, spacing: Math.min(step, height / rows) };
}

/** The barycenter heuristic: sorts each band by its nodes' mean neighbor position, and returns the best sweep. */
function reduceCrossings(bands, edges) {
  const positions = new Map(bands.flatMap(({ ids, slots }) => ids.map((id, index) => [id, slots[index]])));
  const neighbors = new Map([...positions.keys()].map((id) => [id, [id]]));
  for (const { source, target } of edges) {
    neighbors.get(source).push(target);
    neighbors.get(target).push(source);
  }
  const computeTotalSpan = () =>
    edges.reduce((sum, edge) => sum + Math.abs(positions.get(edge.source).x - positions.get(edge.target).x), 0);
  const computeBarycenter = (id) =>
    neighbors.get(id).reduce((sum, neighbor) => sum + positions.get(neighbor).x, 0) / neighbors.get(id).length;
  // Name order makes switches easy to find, so another order must reduce the total span by 20%.
  let best = { span: 0.8 * computeTotalSpan(), positions: new Map(positions) };
  for (let sweep = 0; sweep < SWEEP_COUNT; sweep += 1) {
    for (const { ids, slots } of bands) {
      const barycenters = new Map(ids.map((id) => [id, computeBarycenter(id)]));
      ids
        .sort((a, b) => barycenters.get(a) - barycenters.get(b))
        .forEach((id, index) => positions.set(id, slots[index]));
    }
    if (computeTotalSpan() < best.span) best = { span: computeTotalSpan(), positions: new Map(positions) };
  }
  return best.positions;
}

/** Returns each link's curve offset by id, to avoid the switches in its row and any parallel links. */
export function computeBends(edges, { positions, bands }, unit) {
  const parallelCounts = new Map();
  const computeBend = ({ source, target }) => {
    const [from, to] = [positions.get(source), positions.get(target)];
    const pair = JSON.stringify([source, target].sort());
    const parallelIndex = parallelCounts.get(pair) ?? 0;
    parallelCounts.set(pair, parallelIndex + 1);
    const offset = Math.ceil(parallelIndex / 2) * (parallelIndex % 2 ? 2 : -2) * unit * (source < target ? 1 : -1);
    const band = from.y === to.y && bands.find(({ top, height }) => from.y < top + height);
    if (!band || band.ids.length > MAX_SINGLE_ROW_COUNT) return offset;
    const crossedCount = band.slots.filter(({ x }) => (x - from.x) * (x - to.x) < 0).length;
    const depth = crossedCount && band.height * Math.min(0.95, 0.35 + 0.2 * crossedCount);
    return offset + Math.sign(to.x - from.x) * depth;
  };
  return new Map(edges.map((edge) => [edge.id, computeBend(edge)]));
}
