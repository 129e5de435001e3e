// Converts between a request's values and form controls. A control's `data-codec` names its conversion.

import { formatEndpoint, formatMatch, parseEndpoint } from "./slice-model.js";

const splitNames = (text) => text.split(/\s*,\s*/).filter(Boolean);

function formatLocalTime(rfc3339) {
  // The control holds whole seconds. Rounding up keeps a suggested earliest start feasible.
  const time = new Date(Math.ceil(Date.parse(rfc3339) / 1000) * 1000);
  return new Date(time - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

const CODECS = {
  text: { parse: (text) => text, format: String },
  number: { parse: Number, format: String },
  percent: { parse: (text) => Number(`${Number(text).toFixed(10)}e-2`), format: (ratio) => +(100 * ratio).toFixed(10) },
  cores: { parse: (text) => text.match(/[\d.]+/g)?.map(Number), format: (cores) => [cores].flat().join(" ") },
  names: { parse: splitNames, format: (names) => names.join(", ") },
  endpoint: { parse: parseEndpoint, format: formatEndpoint },
  endpoints: {
    parse: (text) => splitNames(text).map(parseEndpoint),
    format: (endpoints) => endpoints.map(formatEndpoint).join(", "),
  },
  time: { parse: (text) => new Date(text).toISOString(), format: formatLocalTime },
  match: {
    parse: (text) => Object.fromEntries(splitNames(text).map((pair) => pair.split(/\s*=\s*/))),
    format: formatMatch,
  },
};

const getCodec = (control) => CODECS[control.dataset.codec ?? (control.type === "number" ? "number" : "text")];

/** Returns null for an empty control. */
export function readControl(control) {
  if (control.type === "checkbox") return control.checked;
  const text = control.value.trim();
  return text ? getCodec(control).parse(text) : null;
}

export function writeControl(control, value) {
  if (control.type === "checkbox") control.checked = Boolean(value);
  else control.value = value === null || value === undefined ? "" : getCodec(control).format(value);
}

export const dropNulls = (fields) => Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== null));
