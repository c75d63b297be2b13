"use strict";
// Draws everything from the page's data, and again when a filter, the width or the theme changes.

const backends = distinct(DATA.series.map((one) => one.backend));
DATA.series.forEach((one, place) =>
  Object.assign(one, { place, style: backends.indexOf(one.backend) }),
);
for (const row of DATA.rows)
  Object.assign(row, { case: DATA.cases[row.case], series: DATA.series[row.series] });

const part = (id) => document.getElementById(id);
const search = part("results").querySelector("input");
let shownRows = [];

async function redraw() {
  document.body.setAttribute("aria-busy", "true");
  const { rows, baseline, ofTheOps } = applyFilters(part("filters"), redraw);
  shownRows = rows;
  search.value = choices().get("search") ?? "";
  compareWith(baseline, DATA.rows);
  drawSummary(part("summary"), groupsOf(rows, ofTheOps), baseline);
  drawSpeedups(part("speedups"), rows, baseline);
  drawResults(part("results"), rows);
  drawGaps(part("gaps"), rows);
  drawExplanations(part("explanations"), rows);
  await drawCharts(rows, baseline);
  document.body.setAttribute("aria-busy", "false");
}

search.addEventListener("input", () => {
  choose("search", search.value ? [search.value] : []);
  drawResults(part("results"), shownRows);
});
// The counts in the header are links that leave only their status as a filter.
for (const link of document.querySelectorAll("header a")) {
  link.addEventListener("click", async (event) => {
    event.preventDefault();
    history.pushState(null, "", link.hash);
    await redraw();
    part("results").scrollIntoView();
  });
}
addEventListener("hashchange", redraw);
for (const query of ["(prefers-color-scheme: dark)", NARROW]) {
  matchMedia(query).addEventListener("change", redraw);
}
redraw();
