"use strict";
// Which backend is fastest among the rows shown. The rules are those of ranking.py, which gives
// their reasons; a test compares the two.

const DATA = JSON.parse(document.getElementById("data").textContent);
const RULES = DATA.rules;

function medianInterval(values) {
  const sorted = [...values].sort((one, other) => one - other);
  const n = sorted.length;
  let [trimmed, logStep] = [0, (1 - n) * Math.LN2];
  let missed = Math.exp(logStep);
  for (;;) {
    logStep += Math.log((n - trimmed) / (trimmed + 1));
    if (1 - missed - Math.exp(logStep) < RULES.confidence) break;
    [trimmed, missed] = [trimmed + 1, missed + Math.exp(logStep)];
  }
  const median = (sorted[(n - 1) >> 1] + sorted[n >> 1]) / 2;
  return { median, low: sorted[trimmed], high: sorted[n - 1 - trimmed], confidence: 1 - missed };
}

// The time of `row` over that of `other`.
function timeRatio(row, other) {
  if (row === other) return { median: 1, low: 1, high: 1, confidence: 1 };
  const paired = row.samples.slice(0, other.samples.length);
  const ratio = medianInterval(paired.map((us, round) => us / other.samples[round]));
  const drift = row.run === other.run ? 1 : 1 + RULES.drift;
  return { ...ratio, low: ratio.low / drift, high: ratio.high * drift };
}

function geometricMean(ratios, weights) {
  const total = sum(weights);
  const terms = (of) => ratios.map((each, place) => (weights[place] / total) * Math.log(of(each)));
  const error = (of) => Math.sqrt(sum(terms(of).map((term) => term * term)));
  const mean = sum(terms((each) => each.median));
  return {
    median: Math.exp(mean),
    low: Math.exp(mean - error((each) => each.median / each.low)),
    high: Math.exp(mean + error((each) => each.high / each.median)),
    confidence: least(ratios.map((each) => each.confidence)),
  };
}

function verdictOf({ median, low, high, confidence }) {
  if (confidence < RULES.confidence) return "noisy";
  if (low > 1 && median > RULES.leastRatio) return "faster";
  if (high < 1 && median < 1 / RULES.leastRatio) return "slower";
  return low >= 1 / RULES.sameRatio && high <= RULES.sameRatio ? "same" : "noisy";
}

const isTie = (behind) => verdictOf(behind) !== "faster" && behind.median <= RULES.widestTie;

// Gives each timed row its `speedup` over that backend's row of the same case: of its own run if
// there is one, and then of its own device. A row of another run and device is no baseline.
function compareWith(baseline, rows) {
  for (const own of groupBy(
    rows.filter((row) => row.us),
    (row) => row.case,
  ).values()) {
    const candidates = own.filter((row) => row.series.plain === baseline);
    for (const row of own) {
      const nearness = (other) =>
        2 * (other.run === row.run) + (other.series.device === row.series.device);
      const [against] = candidates
        .filter(nearness)
        .sort((one, other) => nearness(other) - nearness(one));
      row.speedup = against && timeRatio(against, row);
      row.ratio = row.speedup?.median;
      row.verdict = against && against !== row ? verdictOf(row.speedup) : null;
      const mark = { same: "=", noisy: "?" }[row.verdict] ?? "";
      row.text.ratio =
        against &&
        (row.aboveCeiling || against.aboveCeiling ? "^" : "") + mark + ratioText(row.ratio);
    }
  }
}

// One series of a group. `all` are its rows in the ops shown, whatever the other filters hide: a
// filter must not give a wrong kernel a rank.
function contender(series, rows, all) {
  const failed = all.filter((row) => RULES.failing.includes(row.status));
  const failingOps = new Set(failed.map((row) => row.case.op));
  const timed = rows.filter((row) => row.us);
  const trusted = timed.filter((row) => !row.aboveCeiling && !failingOps.has(row.case.op));
  const failures = RULES.failing.map((status) => [
    status,
    failed.filter((row) => row.status === status).length,
  ]);
  const above = timed.filter((row) => row.aboveCeiling).length;
  return {
    series,
    total: failed.length ? all.length : rows.length,
    trusted: new Map(trusted.map((row) => [row.case, row])),
    doubts: [...failures, ["above the ceiling", above]].filter(([, amount]) => amount),
    timed: timed.length > 0,
    failure: failures.find(([, amount]) => amount)?.[0],
    canBeRanked: !failed.length && 2 * above < timed.length,
  };
}

// Gives each trusted row that has a rival `behind`, its time over the fastest one's, and `best`.
function markBest(rows, contenders) {
  for (const row of rows) Object.assign(row, { behind: null, best: false });
  const trusted = contenders.flatMap((each) => [...each.trusted.values()]);
  for (const rivals of groupBy(trusted, (row) => row.case).values()) {
    const first = rivals.reduce((one, other) => (other.us < one.us ? other : one));
    for (const row of rivals.length > 1 ? rivals : []) {
      row.behind = timeRatio(row, first);
      row.best = isTie(row.behind);
    }
  }
}

function withMostCases(first, ran) {
  const both = (cases, other) => cases.filter((each) => other.trusted.has(each));
  const others = [...ran.keys()].filter((each) => each !== first);
  const shared = new Map(others.map((each) => [each, both(ran.get(first), each).length]));
  const enough = Math.floor(most([...shared.values()]) / 2) + 1;
  let [members, common] = [[first], ran.get(first)];
  for (const each of others.sort((one, other) => shared.get(other) - shared.get(one))) {
    if (both(common, each).length >= enough)
      [members, common] = [[...members, each], both(common, each)];
  }
  return [members, common];
}

function timeOver({ cases, weights }, one, other) {
  const ratios = cases.map((each) => timeRatio(one.trusted.get(each), other.trusted.get(each)));
  return geometricMean(ratios, weights);
}

function rank(given, cases) {
  const members = [...given].sort((one, other) => one.series.place - other.series.place);
  const rowsOf = (each) => cases.map((one) => each.trusted.get(one));
  const weights = rowsOf(members[0]).map(({ count: calls, case: one }) =>
    calls ? calls * least(members.map((each) => each.trusted.get(one).us)) : 1,
  );
  const costs = members.map((each) =>
    sum(rowsOf(each).map((row, n) => weights[n] * Math.log(row.us))),
  );
  const first = members[costs.indexOf(least(costs))];
  const entry = (each) => ({
    ...each,
    behind: timeOver({ cases, weights }, each, first),
    unchecked: rowsOf(each).some((row) => row.status === "unchecked"),
  });
  const others = members.filter((each) => each !== first).map(entry);
  const entries = [
    entry(first),
    ...others.sort((one, other) => one.behind.median - other.behind.median),
  ];
  let holder;
  entries.forEach((each, before) => {
    if (!holder || !isTie(timeOver({ cases, weights }, each, holder)))
      holder = Object.assign(each, { place: before + 1 });
    Object.assign(each, { place: holder.place, tied: holder.place === 1 });
  });
  return { cases, weights, entries };
}

function rankingsOf(contenders, cases) {
  const sound = contenders.filter((each) => each.canBeRanked);
  const [found, unranked] = [[], new Set(sound)];
  for (let left = cases; ;) {
    const ran = new Map(sound.map((each) => [each, left.filter((one) => each.trusted.has(one))]));
    const order = [...sound].sort((one, other) => ran.get(other).length - ran.get(one).length);
    let chosen;
    order.some((first) => {
      const [members, common] = withMostCases(first, ran);
      if (members.length > 1 && members.some((each) => unranked.has(each)))
        chosen = [members, common];
      return chosen;
    });
    if (!chosen)
      return [
        found,
        contenders.filter((each) =>
          each.canBeRanked ? unranked.has(each) : each.failure || each.timed,
        ),
      ];
    found.push(rank(...chosen));
    const used = new Set(chosen[1]);
    left = left.filter((one) => !used.has(one));
    for (const each of chosen[0]) unranked.delete(each);
  }
}

// `ofTheOps` are all the rows of the ops that are shown.
function groupsOf(rows, ofTheOps) {
  const all = groupBy(ofTheOps, (row) => row.series);
  let byDevice = groupBy(bySeries(rows), ([series]) => series.device);
  const placed = [...byDevice].filter(([device]) => device);
  if (placed.length < 2 || placed.every(([, own]) => own.length === 1)) {
    byDevice = new Map([["", bySeries(rows)]]);
  }
  return [...byDevice].map(([device, members]) => {
    const own = members.flatMap(([, each]) => each);
    const contenders = members.map(([series, each]) => contender(series, each, all.get(series)));
    markBest(own, contenders);
    const cases = distinct(own.map((row) => row.case));
    const [rankings, unranked] = rankingsOf(contenders, cases);
    const name = ({ series }) => (device ? series.backend : series.name);
    const label = ({ series }) => (device ? series.short : series.shortName);
    return { device, cases, rankings, unranked, name, label };
  });
}
