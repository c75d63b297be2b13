"use strict";
// The tables: the summary, the speedups, the results, the gaps and what --explain found.

// Half as fast and twice as fast are equally strong, and this ratio is the deepest in any report.
const DEEPEST_RATIO = 4;
const EXPLAINED_ROWS = 12;

const words = (header, cell, className = "") => ({ header, cell, className });
const figures = (header, cell) => words(header, cell, "figure");

function standingsTable(group, entries, unranked, baseline) {
  const against = entries.every((each) => each.speedup);
  const contested = (each) =>
    each.failure ? [] : [...each.trusted.values()].filter((row) => row.behind);
  const worst = (each) =>
    contested(each)
      .filter((row) => !row.best)
      .sort((one, other) => other.behind.median - one.behind.median)[0];
  const note = (each) => {
    if (each.doubts.length)
      return `${each.doubts.map((doubt) => doubt.join(" in ")).join(", ")} of ${each.total}`;
    return each.behind ? "" : `ran ${each.trusted.size} of ${group.cases.length}`;
  };
  const place = (each) => (each.behind ? String(each.tied ? 1 : entries.indexOf(each) + 1) : GAP);
  const mean = (each) =>
    (each.unchecked ? "!" : "") + ratioText(against ? each.speedup : 1 / each.behind.median);
  const best = (own) =>
    own.length ? `${own.filter((row) => row.best).length} of ${own.length}` : GAP;
  const all = [...entries, ...unranked];
  const columns = [
    words("rank", (each) => (each.failure ? badge(each.failure) : place(each))),
    {
      ...words("backend", group.name, "name"),
      decorate: (cell, each) => cell.classList.toggle("best", !!each.tied),
    },
    entries.length &&
      figures(`vs ${against ? baseline : group.name(entries[0])}`, (each) =>
        each.behind ? mean(each) : GAP,
      ),
    figures("best in", (each) => best(contested(each))),
    figures("worst", (each) => (worst(each) ? ratioText(1 / worst(each).behind.median) : GAP)),
    words("worst case", (each) => worst(each)?.case.label ?? "", "wide"),
    all.some(note) && words("note", note, "wide"),
  ];
  return table(columns.filter(Boolean), all);
}

function drawSummary(section, groups, baseline) {
  const severalCases = distinct(groups.flatMap((group) => group.cases)).length > 1;
  const parts = groups.flatMap((group) => {
    const lead = leadOf(group, severalCases);
    if (!lead) return [];
    const { unranked } = group;
    const tables = group.rankings.flatMap(({ cases, weights, entries }, place) => {
      const weighted = weights.some((weight) => weight !== 1)
        ? ", weighted by time in the model"
        : "";
      const hint = element(
        "p",
        { className: "hint" },
        `Geometric mean over ${count(cases.length, "case")}${weighted}.`,
      );
      return [hint, standingsTable(group, entries, place ? [] : unranked, baseline)];
    });
    if (!tables.length) tables.push(standingsTable(group, [], unranked, baseline));
    return [element("p", { className: "lead" }, lead), ...tables];
  });
  section.querySelector(".content").replaceChildren(...parts);
  section.hidden = !parts.length;
}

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
  const columns = bySeries(shown).map(([series]) => {
    const rowOf = ([, own]) => own.find((row) => row.series === series);
    const text = (row) =>
      row.us
        ? (row.best ? "•" : "") + (row.status === "unchecked" ? "!" : "") + (row.text.ratio ?? GAP)
        : badge(row.status);
    const decorate = (cell, line) => {
      const row = rowOf(line);
      if (row) cell.title = describe(row, baseline).join("\n");
      if (row?.ratio && !row.aboveCeiling) cell.style.background = heat(row.ratio);
      cell.classList.toggle("best", !!row?.best);
    };
    return {
      ...words(series.shortName, (line) => (rowOf(line) ? text(rowOf(line)) : GAP), "heat"),
      decorate,
    };
  });
  columns.unshift(words("case", ([one]) => one.label, "wide heading"));
  paged(
    section.querySelector(".content"),
    [...groupBy(shown, (row) => row.case)],
    "case",
    (some) => [table(columns, some)],
  );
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
  // The rows of one case share a scale, so that their bars can be compared.
  const longestUs = new Map(
    [...groupBy(explained, (row) => row.case)].map(([one, own]) => [one, most(own.map(totalUs))]),
  );
  const draw = (row) => {
    const { steps, headers, cells, sentences } = row.explanation;
    const parts = steps.map(([name, us], place) => {
      const part = element("span", { title: `${name}\n${row.case.label}\n${rounded(us)} µs` });
      Object.assign(part.style, {
        width: `${(100 * us) / longestUs.get(row.case)}%`,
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
