"use strict";
// The charts. Each maker takes the timed rows to show, and returns Plotly figures with a title and
// a legend. Those two are HTML, which wraps on a narrow screen.

// Okabe and Ito's colours, which stay apart under colour blindness.
const COLOURS = ["#0a84d0", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8e6bd1"];
const SYMBOLS = {
  circle: "●",
  diamond: "◆",
  square: "■",
  "triangle-up": "▲",
  "triangle-down": "▼",
  star: "★",
};
const DASHES = ["", "7,3", "2,3", "12,3,2,3", "12,7", "5,3,2,3,2,3"];
const MOST_JOINED_CASES = 60;
const MOST_POINTS = 300;
const CHARTS_AT_FIRST = 8;
const GOLDEN_ANGLE = 137.508;

// Plotly reads a subset of HTML in every label, links included.
const literal = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const colour = (index) =>
  COLOURS[index] ?? `hsl(${Math.round(index * GOLDEN_ANGLE) % 360}, 60%, ${index % 2 ? 48 : 64}%)`;
const symbol = (index) => Object.keys(SYMBOLS)[index % Object.keys(SYMBOLS).length];
const themed = (name) => getComputedStyle(document.body).getPropertyValue(name).trim();
const hover = (row, baseline) => describe(row, baseline).map(literal).join("<br>");

function seriesKey(series) {
  const mark = element("b", {}, SYMBOLS[symbol(series.style)]);
  mark.style.color = colour(series.style);
  return element("span", {}, mark, ` ${series.short}`);
}

function lineKey(dashes, text, className = "") {
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [picture, line] = [make("svg"), make("path")];
  line.setAttribute("d", "M0 5H32");
  line.setAttribute("stroke-dasharray", dashes || "none");
  picture.append(line);
  return element("span", { className }, picture, ` ${text}`);
}

function points(series, rows, x, y, baseline) {
  const shape = symbol(series.style);
  return {
    x: rows.map(x),
    y: rows.map(y),
    hovertext: rows.map((row) => hover(row, baseline)),
    hoverinfo: "text",
    mode: "markers",
    marker: {
      color: colour(series.style),
      symbol: rows.map((row) => (row.aboveCeiling ? `${shape}-open` : shape)),
      size: rows.length > MOST_JOINED_CASES ? 4 : 8,
    },
  };
}

const plotlyDash = (dashes) => (dashes ? dashes.replace(/\d+/g, "$&px") : "solid");
const limitLine = (x, y, hovertext, dashes = "") => ({
  x,
  y,
  hovertext,
  hoverinfo: "text",
  mode: x.length > 1 ? "lines" : "markers",
  line: { color: themed("--limit"), width: 5, dash: plotlyDash(dashes) },
  marker: { color: themed("--faint"), symbol: "line-ew-open", size: 40 },
});

// Plotly's own labels between two powers of ten are smaller, and lose their unit.
function logAxis(text, values, unit = "") {
  const [low, high] = [least(values), most(values)];
  const axis = { type: "log", title: { text, standoff: 8 } };
  if (!(low > 0 && high < Infinity)) return axis;
  const span = high / low;
  const decades = Math.max(1, Math.ceil(Math.log10(span) / (isNarrow() ? 3 : 7)));
  const factors = span > (isNarrow() ? 12 : 50) ? [1] : [1, 2, 5];
  let tickvals = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= 10 * high; power += decades) {
    tickvals.push(...factors.map((factor) => factor * 10 ** power));
  }
  if (span < 6) tickvals = span > 1.1 ? [low, high] : [low];
  const label = (value) => {
    const thousands = unit ? Math.max(0, Math.floor(Math.log10(value) / 3)) : 0;
    const number = Number((value / 1e3 ** thousands).toPrecision(3));
    return `${number} ${["", "k", "M", "G", "T"][thousands]}${unit}`.trim();
  };
  return { ...axis, tickvals, ticktext: tickvals.map(label) };
}

// The problems of a set have a case each, so they share a chart.
function byDeviceAndOp(rows) {
  const titleOf = (row) =>
    [DATA.isProblemSet ? "all problems" : row.case.op, row.series.device]
      .filter(Boolean)
      .join(" on ");
  return [...groupBy(rows, titleOf)];
}

// A copy depends on its size alone, so the cases of one size give one point: the middle one.
function copyRates(rows) {
  const sizes = [
    ...groupBy(
      rows.filter((row) => row.copyUs > 0 && row.bytes > 0),
      (row) => row.bytes,
    ),
  ];
  const middle = (values) => values.sort((one, other) => one - other)[values.length >> 1];
  return sizes
    .sort(([one], [other]) => one - other)
    .map(([bytes, own]) => [bytes, bytes / middle(own.map((row) => row.copyUs)) / 1e3]);
}

const aboveKey = (rows) =>
  rows.some((row) => row.aboveCeiling) ? [element("span", {}, "○ above the ceiling")] : [];

// A line joins only cases that differ in nothing but shape.
function bandwidthCharts(rows, baseline) {
  const kindOf = (row) => `${row.case.dtype} ${row.case.parameters}`.trim();
  return byDeviceAndOp(rows.filter((row) => row.bytes > 0 && row.gbPerS > 0 && !row.flops)).map(
    ([title, here]) => {
      const kinds = distinct(here.map(kindOf));
      const joined =
        !DATA.isProblemSet &&
        kinds.length <= DASHES.length &&
        distinct(here.map((row) => row.case)).length <= MOST_JOINED_CASES;
      const curves = bySeries(here).flatMap(([series, own]) =>
        [...groupBy(own, joined ? kindOf : () => kinds[0])].map(([kind, alike]) => ({
          ...points(
            series,
            alike.sort((one, other) => one.bytes - other.bytes),
            (row) => row.bytes,
            (row) => row.gbPerS,
            baseline,
          ),
          mode: joined ? "lines+markers" : "markers",
          line: {
            color: colour(series.style),
            width: 1.5,
            dash: plotlyDash(DASHES[kinds.indexOf(kind)]),
          },
        })),
      );
      const copies = copyRates(here);
      const said = copies.map(
        ([bytes, rate]) => `copy of ${(bytes / 1e6).toPrecision(3)} MB: ${rounded(rate)} GB/s`,
      );
      return {
        title,
        legend: [
          ...bySeries(here).map(([series]) => seriesKey(series)),
          lineKey("", "copy (ceiling)", "limit"),
          ...(joined && kinds.length > 1
            ? kinds.map((kind, place) => lineKey(DASHES[place], kind))
            : []),
          ...aboveKey(here),
        ],
        data: [
          limitLine(
            copies.map(([bytes]) => bytes),
            copies.map(([, rate]) => rate),
            said,
          ),
          ...curves,
        ],
        xaxis: logAxis(
          "bytes moved",
          here.map((row) => row.bytes),
          "B",
        ),
        yaxis: { title: { text: "GB/s", standoff: 8 }, rangemode: "tozero" },
      };
    },
  );
}

function rooflineCharts(rows, baseline) {
  const intensity = (row) => row.flops / row.bytes;
  return byDeviceAndOp(rows.filter((row) => row.tflopPerS > 0 && row.bytes > 0)).map(
    ([title, here]) => {
      const { device } = here[0].series;
      const gbPerS = most(
        copyRates(DATA.rows.filter((row) => row.series.device === device)).map(([, rate]) => rate),
      );
      const peaks = gbPerS > 0 ? Object.entries(new Map(DATA.peaks).get(device) ?? {}) : [];
      const ridge = (peak) => (1e3 * peak) / gbPerS;
      const marks = [...here.map(intensity), ...peaks.map(([, peak]) => ridge(peak))];
      const [from, to] = [least(marks) / 2, most(marks) * 2];
      const roofs = peaks.map(([precision, peak], at) =>
        limitLine(
          [from, ridge(peak), to],
          [(from * gbPerS) / 1e3, peak, peak],
          literal(
            `best copy: ${rounded(gbPerS)} GB/s; best ${precision} product: ${rounded(peak)} TFLOP/s`,
          ),
          DASHES[at % DASHES.length],
        ),
      );
      const roofKeys = peaks.map(([precision, peak], at) =>
        lineKey(DASHES[at % DASHES.length], `${precision}: ${rounded(peak)} TFLOP/s`, "limit"),
      );
      return {
        title,
        legend: [
          ...bySeries(here).map(([series]) => seriesKey(series)),
          ...roofKeys,
          ...aboveKey(here),
        ],
        data: [
          ...roofs,
          ...bySeries(here).map(([series, own]) =>
            points(series, own, intensity, (row) => row.tflopPerS, baseline),
          ),
        ],
        xaxis: logAxis("FLOPs for each byte moved", [from, to]),
        yaxis: logAxis("TFLOP/s", [
          ...here.map((row) => row.tflopPerS),
          ...roofs.flatMap((roof) => roof.y),
        ]),
      };
    },
  );
}

function spreadCharts(rows) {
  const single = rows.every((row) => row.case === rows[0].case);
  const unit = single ? "µs" : "%";
  const samples = (row) => row.samples.map((us) => (single ? us : 100 * (us / row.us - 1)));
  return [...groupBy(rows, (row) => row.series.device)].map(([title, here]) => {
    const groups = bySeries(here);
    const data = groups.map(([series, own], place) => {
      const x = own.flatMap(samples);
      const boxpoints =
        x.length <= MOST_POINTS ? "all" : x.length <= 30 * MOST_POINTS && "outliers";
      return {
        type: "box",
        orientation: "h",
        x,
        y0: place,
        boxpoints,
        text: boxpoints
          ? own.flatMap((row) =>
              row.samples.map(() => `${literal(series.name)}<br>${literal(row.case.label)}`),
            )
          : "",
        hoveron: "points",
        hovertemplate: `%{text}<br>%{x:.3r} ${unit}<extra></extra>`,
        pointpos: 0,
        jitter: 0.6,
        marker: {
          color: colour(series.style),
          symbol: symbol(series.style),
          size: 4,
          opacity: 0.6,
        },
        line: { width: 1.2 },
      };
    });
    // A name stands above its box, where its length costs the chart no width.
    const annotations = groups.map(([series], place) => ({
      ...{ xref: "paper", x: 0, xanchor: "left", y: place - 0.42, showarrow: false },
      text: literal(series.short),
    }));
    return {
      title,
      legend: [],
      data,
      height: 60 + 50 * groups.length,
      more: { annotations, boxgap: 0.5, boxgroupgap: 0 },
      xaxis: {
        title: { text: single ? "time (µs)" : "distance from the row's median (%)" },
        nticks: 6,
      },
      yaxis: { visible: false, range: [groups.length - 0.6, -0.7] },
    };
  });
}

function plot(holder, { data, xaxis, yaxis, height = 340, more = {} }) {
  // A finger scrolls the page: it cannot zoom a chart.
  const fixedrange = isNarrow() || matchMedia("(pointer: coarse)").matches;
  const axis = {
    automargin: true,
    fixedrange,
    tickangle: 0,
    ticklabelstandoff: 8,
    gridcolor: themed("--line"),
    zerolinecolor: themed("--line"),
  };
  const layout = {
    height,
    font: { family: "system-ui, sans-serif", color: themed("--ink") },
    paper_bgcolor: themed("--card"),
    plot_bgcolor: themed("--card"),
    margin: { t: fixedrange ? 8 : 26, r: 20, l: 8, b: 44 },
    showlegend: false,
    dragmode: fixedrange ? false : "zoom",
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, ...yaxis },
    ...more,
  };
  const modeBarButtons = [["toImage", "zoom2d", "pan2d", "resetScale2d"]];
  return Plotly.newPlot(holder, data, layout, {
    responsive: true,
    displaylogo: false,
    modeBarButtons,
    displayModeBar: fixedrange ? false : "hover",
  });
}

function drawCharts(rows, baseline) {
  const timed = rows.filter((row) => row.us);
  const makers = { bandwidth: bandwidthCharts, roofline: rooflineCharts, spread: spreadCharts };
  const drawn = [];
  for (const [id, make] of Object.entries(makers)) {
    const section = document.getElementById(id);
    const charts = make(timed, baseline);
    const draw = (some) => {
      section.querySelectorAll(".js-plotly-plot").forEach((old) => Plotly.purge(old));
      const figure = (chart) => {
        const holder = element("div");
        holder.style.height = `${chart.height ?? 340}px`;
        // All are placed before any is drawn, so that each finds its final width.
        drawn.push(Promise.resolve().then(() => plot(holder, chart)));
        return element(
          "figure",
          {},
          element("h3", {}, chart.title),
          holder,
          element("div", { className: "legend" }, ...chart.legend),
        );
      };
      return [element("div", { className: "charts" }, ...some.map(figure))];
    };
    section.hidden = !charts.length;
    paged(section.querySelector(".content"), charts, "chart", draw, CHARTS_AT_FIRST);
  }
  return Promise.all(drawn);
}
