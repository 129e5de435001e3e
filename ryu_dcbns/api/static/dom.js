// DOM helpers. All elements are created here, and strings always become text nodes, never markup.

export const getById = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

/** Skips equal content, so that a refresh keeps the text selection. Do not use it for nodes with event handlers. */
export function setChildren(parent, ...children) {
  const next = parent.cloneNode();
  next.append(...children.filter(Boolean));
  if (!next.isEqualNode(parent)) parent.replaceChildren(...next.childNodes);
}

/** Fills a `dl` from [term, text] pairs, and omits those without text. */
export function setProperties(list, pairs) {
  const createPair = ([term, text]) => (text ? [createElement("dt", {}, term), createElement("dd", {}, text)] : []);
  setChildren(list, ...pairs.flatMap(createPair));
}

/** Returns null without rows. The column at `wideIndex` takes the spare width, and wraps. */
export function createTable(caption, headings, rows, wideIndex) {
  if (!rows.length) return null;
  const createRow = (tag, cells) =>
    createElement(
      "tr",
      {},
      ...cells.map((cell, index) => createElement(tag, { className: index === wideIndex ? "path" : "" }, cell)),
    );
  return createElement(
    "table",
    {},
    createElement("caption", {}, caption),
    createElement("thead", {}, createRow("th", headings)),
    createElement("tbody", {}, ...rows.map((cells) => createRow("td", cells))),
  );
}

const rootStyle = getComputedStyle(document.documentElement);
export const getColor = (name) => rootStyle.getPropertyValue(`--${name}`);
export const getRemPx = () => parseFloat(rootStyle.fontSize);
export const getFontFamily = () => rootStyle.fontFamily;
