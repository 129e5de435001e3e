// A uPlot line chart that fills its container, with a legend and the values under the pointer.
// Each line has its own dash pattern.

import { getColor, createElement, setChildren, getFontFamily, getRemPx } from "./dom.js";
import { formatNumber, formatPercent } from "./format.js";
import { throttleToFrame } from "./throttle.js";

const DASHES = { solid: [], dashed: [0.6, 0.35], dotted: [0.18, 0.22] };

const INTEGER_STEPS = Array.from({ length: 30 }, (_, index) => [1, 2, 5][index % 3] * 10 ** Math.floor(index / 3));

export class Chart {
  #container;
  #legend;
  #readout = createElement("p", { className: "readout" });
  #plot = null;
  #config = null;
  #columns = [[]];

  constructor(container, legend) {
    this.#container = container;
    this.#legend = legend;
    new ResizeObserver(throttleToFrame(() => this.#build())).observe(container);
  }

  /**
   * `config` is {lines, emptyText, isTime, formatX, formatY, minYMax}.
   * A line is {label, color, pattern, stepped, pointsOnly, isRatio}.
   */
  show(config, columns) {
    const canReuse = this.#plot && config === this.#config && columns[0].length;
    this.#config = config;
    this.#columns = columns;
    if (canReuse) this.#plot.setData(columns);
    else this.#build();
  }

  /** Shows each line's value at `index`, the sample under the pointer, unless that is null. */
  #renderReadout(index) {
    const { lines, formatX = formatNumber, formatY = formatNumber } = this.#config;
    const [x, ...values] = this.#columns.map((column) => column[index] ?? null);
    const parts = lines.map((line, lineIndex) =>
      values[lineIndex] === null
        ? ""
        : `, ${line.label} ${(line.isRatio ? formatPercent : formatY)(values[lineIndex])}`,
    );
    setChildren(this.#readout, x !== null && formatX(x) + parts.join(""));
  }

  #build() {
    this.#plot?.destroy();
    this.#plot = null;
    if (!this.#config) return;
    const {
      lines,
      emptyText,
      isTime = false,
      formatX = formatNumber,
      formatY = formatNumber,
      minYMax = 0,
    } = this.#config;
    setChildren(this.#legend, ...lines.map(createLegendEntry));
    const isEmpty = !this.#columns[0].length;
    setChildren(this.#container, isEmpty && createElement("p", { className: "placeholder" }, emptyText));
    if (isEmpty || !this.#container.clientWidth) return;
    const unit = getRemPx();
    const createAxis = (label, size, space) => ({
      font: `${0.85 * unit}px ${getFontFamily()}`,
      stroke: getColor("muted"),
      grid: { stroke: getColor("surface-alt"), width: 1 },
      ticks: { show: false },
      values: (plot, ticks) => ticks.map((tick) => label(tick)),
      size: size * unit,
      space: space * unit,
    });
    const ratioAxis = {
      ...createAxis(formatPercent, 3.4, 1.5),
      scale: "ratio",
      side: 1,
      grid: { show: false },
      stroke: getColor("success"),
    };
    const hasRatio = lines.some((line) => line.isRatio);
    const options = {
      width: this.#container.clientWidth,
      height: this.#container.clientHeight,
      padding: [0.5 * unit, hasRatio ? 0 : 2 * unit, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false } },
      hooks: { setCursor: [(plot) => this.#renderReadout(plot.cursor.idx)] },
      scales: {
        x: {
          time: isTime,
          range: (plot, min, max) => (isTime ? [Math.min(min, max - 20), max] : [min < max ? min : 0, max]),
        },
        ratio: { range: [0, 1.05] },
        y: { range: (plot, min, max) => [Math.min(0, 1.1 * min), 1.1 * Math.max(max, minYMax)] },
      },
      axes: [
        isTime ? createAxis(formatX, 1.4, 6) : { ...createAxis(formatX, 1.4, 3), incrs: INTEGER_STEPS },
        createAxis(formatY, hasRatio ? 2.8 : 4.2, 1.5),
        ...(hasRatio ? [ratioAxis] : []),
      ],
      series: [{}, ...lines.map((line) => createSeries(line, unit))],
    };
    this.#plot = new uPlot(options, this.#columns, this.#container);
    this.#container.append(this.#readout);
  }
}

function createSeries(line, unit) {
  const stroke = getColor(line.color);
  const points = { show: (plot) => line.pointsOnly || plot.data[0].length === 1, size: 0.6 * unit, fill: stroke };
  if (line.pointsOnly) return { stroke, points, paths: () => null };
  const dash = DASHES[line.pattern].map((length) => length * unit * devicePixelRatio);
  return {
    scale: line.isRatio ? "ratio" : "y",
    stroke,
    points,
    dash,
    width: 0.17 * unit,
    ...(line.stepped && { paths: uPlot.paths.stepped({ align: 1 }) }),
  };
}

function createLegendEntry({ label, color: name, pattern, pointsOnly }) {
  const style = `color: var(--${name}); border-top-style: ${pattern}`;
  return createElement(
    "li",
    {},
    pointsOnly ? createElement("span", { style: `color: var(--${name})` }, "●") : createElement("i", { style }),
    label,
  );
}
