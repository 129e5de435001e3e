// Renders the response to the form: a dry run's plan, a rejection with feasible alternatives, or an error.

import { createCandidateTable } from "./candidates.js";
import { createElement } from "./dom.js";
import { formatNumber, formatCount, formatDateTime, formatPaths } from "./format.js";

const SUGGESTION_LABELS = {
  bandwidth_mbps: (value) => `${value} Mbit/s`,
  reverse_bandwidth_mbps: (value) => `${value} Mbit/s in reverse`,
  max_rtt_ms: (value) => `an RTT bound of ${value} ms`,
  max_links: (value) => `up to ${formatCount(value, "link")}`,
  cpu: (value) => `at most ${value} cores per VNF`,
  protected: () => "no backup route",
  lifetime_s: (value) => `a lifetime of ${value} s`,
  start_at: (value) => `a start at ${formatDateTime(Math.ceil(Date.parse(value) / 1000))}`,
};
// A quoted value is the user's. A field without an underscore is also an English word, except before a leading colon.
const FIELD_PATTERN =
  /(?<!\w)'[^']*'|(?<![\w.:-])(?:match\.)?([a-z]+(?:_[a-z]+)+(?![\w-])|(?<=^|^match\.)[a-z]+(?=: ))/g;

export const createResult = (className, heading, text) =>
  createElement("p", { className: `result ${className}` }, createElement("b", {}, heading), ` ${text}`);

export function renderPlans(plans, onPreview) {
  return plans.flatMap((plan) => {
    const { id, state, rtt_ms, would_evict = [], candidates } = plan;
    const heading = state === "planned" ? "✓ Would be admitted." : "✓ Already exists.";
    const name = plans.length > 1 ? `${id}: ` : "";
    const rtt = rtt_ms === null ? "" : `, RTT ${formatNumber(rtt_ms)} ms`;
    const preempted = would_evict.length ? ` It would preempt ${would_evict.join(", ")}.` : "";
    return [
      createResult("success", heading, `${name}${formatPaths(plan)}${rtt}.${preempted} Nothing was changed.`),
      candidates?.length && createCandidateTable("Why this route", candidates, onPreview),
    ];
  });
}

/** Returns the API's `message` with the labels of `form` in place of field names. */
function respellFields(message, form) {
  const quoteLabel = (name) => form.getLabel(name) && `“${form.getLabel(name)}”`;
  return message
    .replace('request "direct": false', `clear ${quoteLabel("direct")}`)
    .replace('"match"', "the fields under “Traffic match”")
    .replace(/(?<=^|; )(node|link)s\.(\d+)(?:\.(\w+))?/g, (text, row, index, name) =>
      [`${row} ${Number(index) + 1}`, name && (quoteLabel(name) ?? name)].filter(Boolean).join(", "),
    )
    .replace(FIELD_PATTERN, (text, name) => (name && quoteLabel(name)) || text);
}

/** `form` is null if the request is a document, in which fields have the API's names. */
export function renderError({ status, message, body: { would_fit = {}, candidates } }, form, onSuggestion, onPreview) {
  const heading = { 409: "✕ Rejected:", 0: "✕ Outcome unknown:" }[status] ?? "✕ Failed:";
  const suggestions = Object.entries(would_fit).filter(([field]) => form?.getControl(field)?.disabled === false);
  const buttons = suggestions.map(([field, value]) =>
    createElement(
      "button",
      { onclick: () => onSuggestion(field, value) },
      `Use ${SUGGESTION_LABELS[field]?.(value) ?? `${field} ${value}`}`,
    ),
  );
  const text = buttons.length === Object.keys(would_fit).length ? message.split("; it would fit with ")[0] : message;
  return [
    createResult("failure", heading, form ? respellFields(text, form) : text),
    buttons.length && createElement("div", { className: "suggestions" }, "Any one of these would fit:", ...buttons),
    candidates?.length && createCandidateTable("Declined by the policy", candidates, onPreview),
  ];
}
