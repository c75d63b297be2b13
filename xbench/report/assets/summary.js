"use strict";
// The sentences that name the fastest backend, and the table of ranks, as in summary.py.

const MOST_TIED = 4;
const MOST_NAMES = 3;

function winnerSentence(group, { cases, entries }, severalCases) {
  const name = (each) => group.name(each) + (each.unchecked ? " (unchecked)" : "");
  const tied = entries.filter((each) => each.tied);
  const names =
    tied.length > MOST_TIED ? [name(tied[0]), `${tied.length - 1} others`] : tied.map(name);
  const fastest = group.unranked.every((each) => each.failure)
    ? "fastest"
    : "fastest of those ranked";
  const next = entries[tied.length];
  const unsure = next && verdictOf(next.behind) !== "faster";
  let who = `${names[0]} ${unsure ? "seems" : "is"} ${fastest}`;
  if (names.length > 1) {
    who = `${names.slice(0, -1).join(", ")} and ${names.at(-1)} are tied for ${fastest}`;
    if (tied.some((each) => verdictOf(each.behind) === "noisy"))
      who += " (too noisy to tell apart)";
  }
  const every = group.cases.length;
  if (severalCases) {
    who +=
      cases.length === every
        ? ` over ${count(every, "case")}`
        : ` over the ${cases.length} of ${every} cases in common`;
  }
  if (group.rankings.length > 1) who += ` (such as ${cases[0].label})`;
  if (!next) return `${who}.`;
  const doubt = unsure ? ", but that is too noisy to call" : "";
  return `${who}, ${ratioText(next.behind.median)} as fast as ${name(next)}${doubt}.`;
}

const some = (names) =>
  names.length > MOST_NAMES ? `${names.length} backends, such as ${names[0]}` : names.join(", ");

function cautions(group, { cases, entries }) {
  const [[first, ...others], said] = [entries, []];
  for (const other of cases.length < first.trusted.size ? others : []) {
    const both = [...first.trusted.keys()].filter((one) => other.trusted.has(one));
    const [, second] = rank([first, other], both).entries;
    if (both.length > cases.length && second.series === first.series && !second.tied) {
      const margin = `${ratioText(second.behind.median)} as fast as ${group.name(first)}`;
      said.push(
        `But over the ${both.length} cases that both ran, ${group.name(other)} is ${margin}.`,
      );
      break;
    }
  }
  const above = entries.filter((each) => each.doubts.length).map(group.name);
  if (above.length) said.push(`Times above the ceiling were left out for ${some(above)}.`);
  const caches = new Set(
    entries.flatMap((each) => cases.map((one) => each.trusted.get(one).cache)),
  );
  if (caches.has("cold") && caches.has("hot"))
    said.push("This mixes times with a hot cache and a cold one.");
  return said;
}

function noWinner(group) {
  const plain = group.unranked.filter((each) => !each.doubts.length);
  if (plain.length === 1) return `No winner, as only ${group.name(plain[0])} can be ranked.`;
  return plain.length ? "No winner, as no two backends ran the same case." : "No winner.";
}

function leadOf(group, severalCases) {
  const said = group.rankings.flatMap((ranking) => [
    winnerSentence(group, ranking, severalCases),
    ...cautions(group, ranking),
  ]);
  if (!said.length && group.unranked.length > 1 && !group.unranked.every((each) => each.failure)) {
    said.push(noWinner(group));
  }
  const cause = (each) => each.doubts[0]?.[0] ?? (group.rankings.length ? "too few cases" : null);
  const parts = [...groupBy(group.unranked.filter(cause), cause)].map(
    ([why, own]) => `${some(own.map(group.name))} (${why})`,
  );
  if (said.length && parts.length) said.push(`Not ranked: ${parts.join("; ")}.`);
  return said.length ? (group.device ? `On ${group.device}: ` : "") + said.join(" ") : "";
}

function standingsTable(group, ranking, unranked, baseline) {
  const { entries } = ranking;
  const baselines = entries.filter((each) => each.series.plain === baseline);
  const [against] = baselines.length === 1 ? baselines : entries;
  const contested = (each) =>
    each.failure ? [] : [...each.trusted.values()].filter((row) => row.behind);
  const worst = (each) =>
    contested(each)
      .filter((row) => !row.best)
      .sort((one, other) => other.behind.median - one.behind.median)[0];
  const note = (each) => {
    if (each.doubts.length)
      return `${each.doubts.map((doubt) => doubt.join(" in ")).join(", ")} of ${each.total}`;
    return each.trusted.size === group.cases.length
      ? ""
      : `ran ${each.trusted.size} of ${group.cases.length}`;
  };
  const place = (each) => (each.behind ? String(each.place) : GAP);
  const mean = (each) =>
    (each.unchecked ? "!" : "") + ratioText(timeOver(ranking, against, each).median);
  const best = (own) =>
    own.length ? `${own.filter((row) => row.best).length} of ${own.length}` : GAP;
  const all = [...entries, ...unranked];
  const columns = [
    words("rank", (each) => (each.failure ? badge(each.failure) : place(each))),
    {
      ...words("backend", group.label, "name"),
      decorate: (cell, each) => cell.classList.toggle("best", !!each.tied),
    },
    entries.length &&
      figures(`vs ${group.label(against)}`, (each) => (each.behind ? mean(each) : GAP)),
    figures("best in", (each) => best(contested(each))),
    figures("worst", (each) => (worst(each) ? ratioText(1 / worst(each).behind.median) : GAP)),
    words("worst case", (each) => worst(each)?.case.label ?? "", "wide"),
    all.some(note) && {
      ...words("note", note, "wide"),
      decorate: (cell, each) => cell.classList.toggle("doubt", each.doubts.length > 0),
    },
  ];
  return table(columns.filter(Boolean), all);
}

function drawSummary(section, groups, baseline) {
  const severalCases = distinct(groups.flatMap((group) => group.cases)).length > 1;
  const parts = groups.flatMap((group) => {
    const lead = leadOf(group, severalCases);
    if (!lead) return [];
    const { unranked } = group;
    const tables = group.rankings.flatMap((ranking, place) => {
      const { cases, weights } = ranking;
      const weighted = weights.some((weight) => weight !== 1)
        ? ", weighted by time in the model"
        : "";
      const hint = element(
        "p",
        { className: "hint" },
        `Geometric mean over ${count(cases.length, "case")}${weighted}.`,
      );
      return [hint, standingsTable(group, ranking, place ? [] : unranked, baseline)];
    });
    if (!tables.length) tables.push(standingsTable(group, { entries: [] }, unranked, baseline));
    return [element("p", { className: "lead" }, lead), ...tables];
  });
  section.querySelector(".content").replaceChildren(...parts);
  section.hidden = !parts.length;
}
