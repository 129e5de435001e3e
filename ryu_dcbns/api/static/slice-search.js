// The slice search. A link, switch, host, status or type matches exactly; other text matches part of a name.

import { getFootprint, getShapeName, isChain, listFunctions, listHosts } from "./slice-model.js";

const KEYWORDS = [
  ...["met", "violated", "idle", "active", "degraded", "scheduled", "embb", "urllc", "mmtc"],
  ...["protected", "statistical", "graph", "multipoint"],
];
const termsBySlice = new WeakMap();

export class SliceSearch {
  // Maps each lower-case term that must match exactly to the names for which it stands.
  #exactTerms = new Map();

  setNetwork({ nodes, edges, hosts }) {
    const terms = new Map();
    const addTerm = (term, name = term) => terms.getOrInsert(term.toLowerCase(), new Set()).add(name.toLowerCase());
    for (const term of [...KEYWORDS, ...nodes.keys(), ...hosts.flatMap(({ id, ip }) => [id, ip])]) addTerm(term);
    for (const { id, source, target } of edges.values()) {
      addTerm(id);
      for (const pair of [`${source}-${target}`, `${target}-${source}`]) if (!edges.has(pair)) addTerm(pair, id);
    }
    this.#exactTerms = terms;
  }

  /** Returns a predicate on slices. Every word of `query` must match, unless the whole is one name. */
  compileQuery(query) {
    const text = query.trim().toLowerCase();
    const words = this.#exactTerms.has(text) ? [text] : (text.match(/\S+/g) ?? []);
    const predicates = words.map((word) => {
      const names = this.#exactTerms.get(word);
      if (!names) return (slice) => getTerms(slice).text.includes(word);
      return (slice) =>
        (slice.state !== "scheduled" && slice.promise.status === word) || !names.isDisjointFrom(getTerms(slice).names);
    });
    return (slice) => predicates.every((predicate) => predicate(slice));
  }
}

function getTerms(slice) {
  return termsBySlice.getOrInsertComputed(slice, () => {
    const { paths, links, backupLinks, backupNodes } = getFootprint(slice);
    const words = [
      ...[slice.id, slice.tenant, slice.address, ...(slice.connections ?? []).map(({ address }) => address)],
      ...listHosts(slice).flatMap(({ name, ip }) => [name, ip]),
      ...listFunctions(slice).map(({ name }) => name),
    ];
    const names = [
      ...[...words, ...paths.flat(), ...links, ...backupLinks, ...backupNodes, slice.type, slice.state],
      ...(isChain(slice) ? [] : [slice.nodes ? "graph" : "multipoint", getShapeName(slice)]),
      ...[slice.protected && "protected", slice.availability < 1 && "statistical"],
      // A degraded slice has no route, and its reason starts with the link or switch that failed.
      ...(slice.reason?.split(", and ")[0].split(/[\s,;]+/) ?? []),
    ];
    return {
      text: words.filter(Boolean).join(" ").toLowerCase(),
      names: new Set(names.filter(Boolean).map((name) => name.toLowerCase())),
    };
  });
}
