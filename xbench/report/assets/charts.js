"use strict";
// The three charts. Each function takes the timed rows to show, and returns Plotly figures.

// Okabe and Ito's colours, which stay apart under colour blindness.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5d3a9b"];
const SYMBOLS = ["circle", "diamond", "square", "triangle-up"];
const MOST_LABELLED_CASES = 60;
const MOST_POINTS = 300;
const AXIS = { automargin: true, gridcolor: "#e9ecf0", zerolinecolor: "#c5ccd5" };

// Plotly reads a subset of HTML in every label, links included.
const literal = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const colour = (series) => COLOURS[series.style % COLOURS.length];

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const bySeries = (rows) =>
  [...groupBy(rows, (row) => row.series)].sort(([one], [other]) => one.place - other.place);

function describe(row) {
  const lines = [
    row.series.name,
    row.case.label,
    `${row.text.us} µs, ${row.text.gbPerS} GB/s, ${row.text.share} of the copy`,
  ];
  if (row.verdict) lines.push(`${row.text.ratio} vs ${row.baseline}: ${row.verdict}`);
  if (row.status !== "ok") lines.push(row.status);
  return lines.map(literal).join("<br>");
}

// A line joins only cases that differ in nothing but shape: a null breaks it.
function curve(rows) {
  const kinds = groupBy(rows, (row) => [row.case.op, row.case.dtype, row.case.parameters].join());
  const points = [...kinds.values()].flatMap((kind) => [
    ...kind.sort((one, other) => one.bytes - other.bytes),
    null,
  ]);
  return {
    x: points.map((row) => row && row.bytes),
    y: points.map((row) => row && row.gbPerS),
    hovertext: points.map((row) => row && describe(row)),
    hoverinfo: "text",
  };
}

// A copy depends on its size alone, so the cases of one size give one point: the middle one.
function ceiling(rows) {
  const sizes = [...groupBy(rows.filter((row) => row.copyUs > 0), (row) => row.bytes)];
  sizes.sort(([one], [other]) => one - other);
  const middle = (values) => values.sort((one, other) => one - other)[values.length >> 1];
  return {
    x: sizes.map(([bytes]) => bytes),
    y: sizes.map(([bytes, own]) => bytes / middle(own.map((row) => row.copyUs)) / 1e3),
    hovertemplate: "copy of %{x}: %{y:.3r} GB/s<extra></extra>",
    name: "copy (ceiling)",
    mode: sizes.length > 1 ? "lines" : "markers",
    line: { color: "#1c2430", dash: "dash", width: 1.2 },
    marker: { color: "#1c2430", symbol: "line-ew-open", size: 40 },
  };
}

function bandwidthCharts(rows) {
  const sized = rows.filter((row) => row.bytes > 0 && row.gbPerS > 0);
  return [...groupBy(sized, (row) => row.series.device)].map(([device, here]) => ({
    data: [
      ...bySeries(here).map(([series, own]) => ({
        ...curve(own),
        name: literal(series.backend),
        mode: own.length > MOST_LABELLED_CASES ? "markers" : "lines+markers",
        line: { color: colour(series), width: 1.5 },
        marker: {
          color: colour(series),
          symbol: SYMBOLS[series.style % SYMBOLS.length],
          size: own.length > MOST_LABELLED_CASES ? 4 : 7,
        },
      })),
      ceiling(here),
    ],
    layout: {
      height: 420,
      title: { text: literal(device), font: { size: 14 } },
      margin: { t: 36, r: 16, l: 60, b: 40 },
      showlegend: true,
      legend: { orientation: "h", y: -0.17, itemsizing: "constant" },
      xaxis: {
        ...AXIS,
        type: "log",
        title: { text: "bytes moved", standoff: 8 },
        exponentformat: "SI",
        ticksuffix: "B",
        dtick: spansDecades(here.map((row) => row.bytes)) ? 1 : "D2",
        minorloglabels: "complete",
      },
      yaxis: { ...AXIS, title: { text: "GB/s" }, rangemode: "tozero" },
    },
  }));
}

const least = (values) => values.reduce((one, other) => Math.min(one, other));
const most = (values) => values.reduce((one, other) => Math.max(one, other));
const spansDecades = (values) => most(values) > 50 * least(values);

// Labels go on numbered ticks, so that a name such as "1" or "2024-01" is not read as a value.
const ticks = (names) => ({
  tickvals: names.map((_, place) => place),
  ticktext: names.map(literal),
  automargin: true,
  showgrid: false,
  zeroline: false,
  ticks: "",
});

function speedupCharts(rows) {
  const compared = rows.filter((row) => row.verdict && row.ratio > 0);
  if (!compared.length) return [];
  const series = bySeries(compared).map(([one]) => one);
  const cases = [...groupBy(compared, (row) => row.case)];
  const cells = (valueOf) =>
    cases.map(([, own]) =>
      series.map((one) => {
        const row = own.find((candidate) => candidate.series === one);
        return row ? valueOf(row) : null;
      }),
    );
  const labelled = cases.length <= MOST_LABELLED_CASES;
  // Logarithmic, so that half as fast and twice as fast are equally strong; 4× is the deepest.
  const reach = Math.min(2, most([0.4, ...compared.map((row) => Math.abs(Math.log2(row.ratio)))]));
  const steps = [-reach, 0, reach];
  const heatmap = {
    type: "heatmap",
    z: cells((row) => Math.log2(row.ratio)),
    text: cells((row) => row.text.ratio).map((line) => line.map((text) => text ?? "")),
    texttemplate: labelled ? "%{text}" : "",
    textfont: { size: 12, color: "#1c2430" },
    hovertext: cells(describe),
    hoverinfo: "text",
    hoverongaps: false,
    zmin: -reach,
    zmax: reach,
    colorscale: [[0, "#ee8a4a"], [0.5, "#f4f5f6"], [1, "#4a9fdb"]],
    colorbar: {
      tickvals: steps,
      ticktext: steps.map((step) => `${(2 ** step).toFixed(2)}×`),
      thickness: 12,
      outlinewidth: 0,
    },
    showscale: cases.length > 2,
    xgap: 2,
    ygap: labelled ? 2 : 0,
  };
  const layout = {
    height: labelled ? 60 + 26 * cases.length : 640,
    margin: { t: 36, r: 16, l: 16, b: 16 },
    xaxis: { ...ticks(series.map((one) => one.name)), side: "top" },
    yaxis: {
      ...ticks(labelled ? cases.map(([one]) => `${one.label} `) : []),
      autorange: "reversed",
      title: { text: labelled ? "" : `${cases.length} cases: point at one, or filter them` },
    },
  };
  return [{ data: [heatmap], layout }];
}

function spreadCharts(rows) {
  if (!rows.length) return [];
  const single = rows.every((row) => row.case === rows[0].case);
  const samples = (row) => row.samples.map((us) => (single ? us : 100 * (us / row.us - 1)));
  const groups = bySeries(rows);
  const data = groups.map(([series, own], place) => {
    const x = own.flatMap(samples);
    return {
      type: "box",
      orientation: "h",
      x,
      y0: place,
      name: literal(series.name),
      hoverinfo: "x",
      boxpoints: x.length <= MOST_POINTS ? "all" : x.length <= 30 * MOST_POINTS && "outliers",
      pointpos: 0,
      jitter: 0.6,
      marker: { color: colour(series), size: 4, opacity: 0.6 },
      line: { width: 1.2 },
    };
  });
  const layout = {
    height: 80 + 38 * groups.length,
    margin: { t: 16, r: 16, l: 16, b: 40 },
    showlegend: false,
    xaxis: { ...AXIS, title: { text: single ? "time (µs)" : "distance from the row's median (%)" } },
    yaxis: { ...ticks(groups.map(([series]) => `${series.name} `)), autorange: "reversed" },
  };
  return [{ data, layout }];
}

function drawCharts(rows) {
  const timed = rows.filter((row) => row.us);
  const makers = { bandwidth: bandwidthCharts, speedups: speedupCharts, spread: spreadCharts };
  return Promise.all(
    Object.entries(makers).flatMap(([id, make]) => {
      const section = document.getElementById(id);
      const holder = section.querySelector(".charts");
      const figures = make(timed);
      for (const old of holder.children) Plotly.purge(old);
      section.hidden = !figures.length;
      // All are placed before any is drawn, so that each finds its final width.
      holder.replaceChildren(...figures.map(() => document.createElement("div")));
      return figures.map(({ data, layout }, place) => {
        const font = { family: "system-ui, sans-serif", color: "#1c2430" };
        holder.children[place].style.height = `${layout.height}px`;
        return Plotly.newPlot(holder.children[place], data, { font, ...layout }, {
          responsive: true,
          displaylogo: false,
          modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
        });
      });
    }),
  );
}
