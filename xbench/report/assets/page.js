"use strict";
// Reads the page's data, and redraws the charts and the table when a filter changes.

const { cases, series, rows } = JSON.parse(document.getElementById("data").textContent);
const backends = [...new Set(series.map((one) => one.backend))];
series.forEach((one, place) => Object.assign(one, { place, style: backends.indexOf(one.backend) }));
for (const row of rows) Object.assign(row, { case: cases[row.case], series: series[row.series] });

const table = new ResultTable(document.getElementById("results"));
const filters = ["op", "dtype", "parameters", "shape"].map((key) => ({ key, chosen: null }));

// Each filter offers only what those before it leave, so no choice gives an empty page.
function chooseCases() {
  let left = cases;
  const controls = [];
  for (const filter of filters) {
    const values = [...new Set(left.map((one) => one[filter.key]))];
    if (!values.includes(filter.chosen)) filter.chosen = null;
    if (filter.chosen !== null) left = left.filter((one) => one[filter.key] === filter.chosen);
    if (values.length < 2) continue;
    const select = element("select", { name: filter.key }, new Option("all"));
    for (const value of values) select.append(new Option(value || "plain"));
    select.selectedIndex = values.indexOf(filter.chosen) + 1;
    select.addEventListener("change", () => {
      filter.chosen = values[select.selectedIndex - 1] ?? null;
      redraw();
      document.querySelector(`select[name=${filter.key}]`).focus();
    });
    controls.push(element("label", {}, `${filter.key} `, select));
  }
  const bar = document.getElementById("filters");
  bar.replaceChildren(...controls);
  bar.hidden = !controls.length;
  return new Set(left);
}

async function redraw() {
  document.body.setAttribute("aria-busy", "true");
  const chosen = chooseCases();
  const shown = rows.filter((row) => chosen.has(row.case));
  table.show(shown);
  await drawCharts(shown);
  document.body.setAttribute("aria-busy", "false");
}

redraw();
