"use strict";
// The reader's choices. They live in the address's fragment, so they survive a reload or a link.

const CASE_KEYS = ["op", "dtype", "parameters", "shape"];

const MOST_TOGGLES = 8;

const choices = () => new URLSearchParams(location.hash.slice(1));

function choose(name, values) {
  const chosen = choices();
  chosen.delete(name);
  for (const value of values) chosen.append(name, value);
  history.replaceState(null, "", `#${chosen}`);
}

function picker(name, values, chosen, changed, all = ["all"]) {
  const options = [...all, ...values.map((value) => value || "plain")].map(
    (text) => new Option(text),
  );
  const select = element("select", { name, id: `choose-${name}` }, ...options);
  select.selectedIndex = values.indexOf(chosen) + all.length;
  select.addEventListener("change", () => {
    const value = values[select.selectedIndex - all.length];
    choose(name, value === undefined ? [] : [value]);
    changed();
  });
  return element("label", {}, `${name} `, select);
}

// With none pressed, all are shown.
function toggles(name, values, chosen, changed) {
  const buttons = values.map((value, place) => {
    const pressed = chosen.includes(value);
    const button = element(
      "button",
      { type: "button", id: `choose-${name}-${place}`, name },
      DATA.series.find((one) => name === "backend" && one.backend === value)?.short ?? value,
    );
    button.setAttribute("aria-pressed", pressed);
    button.addEventListener("click", () => {
      choose(name, pressed ? chosen.filter((each) => each !== value) : [...chosen, value]);
      changed();
    });
    return button;
  });
  if (values.length <= MOST_TOGGLES)
    return element("div", { className: "toggles" }, `${name} `, ...buttons);
  const [id, state] = [`all-of-${name}`, `${name}: ${chosen.length || "all"} of ${values.length}`];
  return element(
    "details",
    { id, open: document.getElementById(id)?.open ?? false },
    element("summary", {}, state),
    element("div", { className: "toggles" }, ...buttons),
  );
}

// Draws the controls, and returns what they leave. Each case filter offers only what those before
// it leave, so that none gives an empty page.
function applyFilters(bar, changed) {
  const [chosen, controls] = [choices(), []];
  let [cases, ops] = [DATA.cases, null];
  for (const key of CASE_KEYS) {
    const values = distinct(cases.map((one) => one[key]));
    if (values.includes(chosen.get(key)))
      cases = cases.filter((one) => one[key] === chosen.get(key));
    if (values.length > 1) controls.push(picker(key, values, chosen.get(key), changed));
    ops ??= new Set(cases.map((one) => one.op));
  }
  const timed = bySeries(DATA.rows.filter((row) => row.us)).map(([series]) => series.plain);
  const baseline = [chosen.get("baseline"), DATA.baseline, timed[0]].find((name) =>
    timed.includes(name),
  );
  if (distinct(timed).length > 1)
    controls.push(picker("baseline", distinct(timed), baseline, changed, []));

  const kept = new Set(cases);
  let rows = DATA.rows.filter((row) => kept.has(row.case));
  for (const [name, of] of [
    ["backend", (row) => row.series.backend],
    ["status", (row) => row.status],
  ]) {
    const values = distinct(DATA.rows.map(of));
    const wanted = chosen.getAll(name).filter((value) => values.includes(value));
    if (wanted.length) rows = rows.filter((row) => wanted.includes(of(row)));
    if (values.length > 1) controls.push(toggles(name, values, wanted, changed));
  }
  const focused = document.activeElement.id;
  bar.replaceChildren(...controls);
  bar.hidden = !controls.length;
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  return { rows, baseline, ofTheOps: DATA.rows.filter((row) => ops.has(row.case.op)) };
}
