// The table of candidate routes that the agent scored. Hovering over or focusing a row highlights it on the map.

import { createElement } from "./dom.js";
import { formatNumber, formatCount, formatRoute } from "./format.js";
import { getFootprint } from "./slice-model.js";

/** `onPreview` is called with a candidate on hover or focus, and with null afterwards. The chosen one is ticked. */
export function createCandidateTable(title, candidates, onPreview) {
  const createCell = (tag, className, text, title = "") => createElement(tag, { className, title }, text);
  const createRow = (candidate) => {
    const [onEnter, onLeave] = [() => onPreview(candidate), () => onPreview(null)];
    const { chosen, kind, function_nodes, rtt_ms, score, uncertainty } = candidate;
    const markFunction = (node) => (function_nodes.includes(node) ? `${node} ƒ` : node);
    const paths = getFootprint(candidate).paths.map((path) => formatRoute(path.map(markFunction)));
    return createElement(
      "tr",
      {
        className: chosen ? "chosen" : "",
        tabIndex: 0,
        onmouseenter: onEnter,
        onfocus: onEnter,
        onmouseleave: onLeave,
        onblur: onLeave,
      },
      createCell("td", "", chosen ? `✓ ${kind}` : kind),
      createCell("td", "path", paths.join(", ")),
      createCell("td", "number", formatNumber(rtt_ms)),
      createCell("td", "number", `${score.toFixed(3)} ± ${uncertainty.toFixed(3)}`),
    );
  };
  const head = createElement(
    "tr",
    {},
    createCell("th", "", "Search", "The search that proposed it"),
    createCell("th", "path", "Route"),
    createCell("th", "number", "ms", "Planned round-trip time"),
    createCell("th", "number", "Score", "Expected reward ± the half-width of its confidence bound"),
  );
  const ranked = candidates.toSorted((a, b) => b.chosen - a.chosen || b.score - a.score);
  return createElement(
    "table",
    {},
    createElement("caption", {}, `${title}: ${formatCount(candidates.length, "candidate")}`),
    createElement("thead", {}, head),
    createElement("tbody", {}, ...ranked.map(createRow)),
  );
}
