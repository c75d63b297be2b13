"use strict";
// The tables: the speedups, the results, the gaps and what --explain found.

// Half as fast and twice as fast are equally strong, and this ratio is the deepest in any report.
const DEEPEST_RATIO = 4;
const MOST_BACKEND_COLUMNS = 8;
const EXPLAINED_ROWS = 12;

function describe(row, baseline) {
  const rates = [
    row.text.tflopPerS && `${row.text.tflopPerS} TFLOP/s`,
    row.gbPerS && `${row.text.gbPerS} GB/s`,
  ];
  return [
    row.series.name,
    row.case.label,
    row.us && [`${row.text.us} µs`, ...rates].filter(Boolean).join(", "),
    row.share && `${row.text.share} of the ceiling`,
    row.verdict && `${row.text.ratio} vs ${baseline}: ${row.verdict}`,
    row.best && "the fastest of its case, or tied with it",
    row.aboveCeiling && "above the ceiling",
    row.status !== "ok" && row.status,
  ].filter(Boolean);
}

function heat(ratio) {
  const depth = Math.min(1, Math.abs(Math.log(ratio)) / Math.log(DEEPEST_RATIO));
  const percent = Math.round(100 * Math.sqrt(depth));
  return `color-mix(in srgb, var(${ratio < 1 ? "--slower" : "--faster"}) ${percent}%, var(--plain))`;
}

function drawSpeedups(section, rows, baseline) {
  section.hidden = !rows.some((row) => row.verdict);
  section.querySelector("h2").textContent = `Speedup vs ${baseline}, by case`;
  const scale = [1 / DEEPEST_RATIO, 0.5, 1, 2, DEEPEST_RATIO].map((ratio) => {
    const step = element("span", {}, `${ratio}×`);
    step.style.background = heat(ratio);
    return step;
  });
  section.querySelector(".scale").replaceChildren(...scale);
  const shown = rows.filter((row) => row.us || RULES.failing.includes(row.status));
  const cases = [...groupBy(shown, (row) => row.case)].map(([one, own]) => [one.label, own]);
  const backends = bySeries(shown).map(([series, own]) => [series.shortName, own]);
  const turned = backends.length > Math.max(MOST_BACKEND_COLUMNS, cases.length);
  const [down, across] = turned ? [backends, cases] : [cases, backends];
  const marks = (row) => (row.best ? "•" : "") + (row.status === "unchecked" ? "!" : "");
  const text = (row) => (row.us ? marks(row) + (row.text.ratio ?? GAP) : badge(row.status));
  const columns = across.map(([header, ofTheColumn]) => {
    const members = new Set(ofTheColumn);
    const rowOf = ([, own]) => own.find((row) => members.has(row));
    const decorate = (cell, line) => {
      const row = rowOf(line);
      if (row) cell.title = describe(row, baseline).join("\n");
      if (row?.ratio && !row.aboveCeiling) cell.style.background = heat(row.ratio);
      cell.classList.toggle("best", !!row?.best);
    };
    return {
      ...words(header, (line) => (rowOf(line) ? text(rowOf(line)) : GAP), "heat"),
      decorate,
    };
  });
  const noun = turned ? "backend" : "case";
  columns.unshift(words(noun, ([label]) => label, "wide heading"));
  paged(section.querySelector(".content"), down, noun, (lines) => [table(columns, lines)]);
}

const measured = (header, key, mark = () => "") => ({
  ...figures(header, (row) => mark(row) + (row.text[key] ?? GAP)),
  value: (row) => row[key],
});
const named = (header, cell, className) => ({ ...words(header, cell, className), value: cell });
const RESULT_COLUMNS = [
  named("case", (row) => row.case.label, "wide heading"),
  named("backend", (row) => row.series.backend, "name"),
  distinct(DATA.series.map((one) => one.device).filter(Boolean)).length > 1 &&
    named("device", (row) => row.series.device, "name"),
  measured("time (µs)", "us", (row) => (row.best ? "•" : "")),
  measured("GB/s", "gbPerS"),
  measured("TFLOP/s", "tflopPerS"),
  measured("of ceiling", "share"),
  measured("speedup", "ratio"),
  measured("error / bound", "error"),
  measured("error vs PyTorch", "overTorch"),
  { ...words("status", (row) => badge(row.status)), value: (row) => row.status },
  named("notes", (row) => row.notes, "wide notes"),
].filter(Boolean);

function drawResults(section, rows) {
  const known = (column, row) => column.value(row) != null && column.value(row) !== "";
  const columns = RESULT_COLUMNS.filter((column) => DATA.rows.some((row) => known(column, row)));
  const plain = (text) => text.toLowerCase().replaceAll("×", "x");
  const wanted = plain(choices().get("search") ?? "")
    .split(/\s+/)
    .filter(Boolean);
  let matching = rows.filter((row) => {
    row.searchText ??= plain(
      [row.case.label, row.series.backend, row.series.device, row.status, row.notes].join(" "),
    );
    return wanted.every((word) => row.searchText.includes(word));
  });
  const sortedBy = columns.find((column) => column.header === choices().get("sort"));
  const direction = choices().has("descending") ? -1 : 1;
  if (sortedBy) {
    const { compare } = new Intl.Collator("en", { numeric: true });
    const order = (one, other) => (typeof one === "string" ? compare(one, other) : one - other);
    const [first, last] = [true, false].map((wish) =>
      matching.filter((row) => known(sortedBy, row) === wish),
    );
    // What was not measured comes last in either direction.
    matching = first
      .sort((one, other) => direction * order(sortedBy.value(one), sortedBy.value(other)))
      .concat(last);
  }
  const draw = (some) => {
    const made = table(columns, some);
    made.querySelectorAll("th").forEach((header, place) => {
      const column = columns[place];
      header.replaceChildren(
        element("button", { type: "button", id: `sort-${place}` }, column.header),
      );
      if (column === sortedBy)
        header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      header.addEventListener("click", () => {
        choose("sort", [column.header]);
        choose("descending", column === sortedBy && direction > 0 ? [""] : []);
        drawResults(section, rows);
        document.getElementById(`sort-${place}`).focus({ preventScroll: true });
      });
    });
    return some.length ? [made] : [element("p", {}, "No row fits the filters.")];
  };
  paged(section.querySelector(".content"), matching, "row", draw);
}

function drawGaps(section, rows) {
  const failing = (own) => Number(RULES.failing.includes(own[0].status));
  const keyOf = (row) => JSON.stringify([row.status, row.series.place, row.reason]);
  const gaps = [
    ...groupBy(
      rows.filter((row) => row.status !== "ok"),
      keyOf,
    ).values(),
  ];
  const cases = (own) =>
    own.length === 1
      ? own[0].case.label
      : element(
          "details",
          {},
          element("summary", {}, count(own.length, "case")),
          own.map((row) => row.case.label).join("\n"),
        );
  const columns = [
    words("status", ([row]) => badge(row.status)),
    words("backend", ([row]) => row.series.name, "name"),
    words("case", cases, "wide"),
    words("reason", ([row]) => row.reason ?? "", "wide notes"),
  ];
  section.hidden = !gaps.length;
  gaps.sort((one, other) => failing(other) - failing(one));
  paged(section.querySelector(".content"), gaps, "reason", (some) => [table(columns, some)]);
}

function drawExplanations(section, rows) {
  const explained = rows.filter((row) => row.explanation);
  const totalUs = (row) => sum(row.explanation.steps.map(([, us]) => us));
  const draw = (row) => {
    const { steps, headers, cells, sentences } = row.explanation;
    const parts = steps.map(([name, us], place) => {
      const part = element("span", { title: `${name}\n${row.case.label}\n${rounded(us)} µs` });
      Object.assign(part.style, {
        width: `${(100 * us) / totalUs(row)}%`,
        background: colour(place),
      });
      return part;
    });
    const columns = headers.map((header, place) =>
      words(header, (line) => line[place], place ? "figure" : "wide heading"),
    );
    return element(
      "article",
      {},
      element("h3", {}, `${row.series.name}: ${row.case.label}`),
      ...(steps.length
        ? [element("div", { className: "bar" }, ...parts), table(columns, cells)]
        : []),
      element("p", {}, sentences.join(" ")),
    );
  };
  section.hidden = !explained.length;
  paged(
    section.querySelector(".content"),
    explained,
    "row",
    (some) => some.map(draw),
    EXPLAINED_ROWS,
  );
}
