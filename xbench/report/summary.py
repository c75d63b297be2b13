"""The sentence that names the fastest backend, and how each backend did over all of its cases."""

from collections import Counter
from collections.abc import Iterator

from xbench.report import figures
from xbench.report.blocks import GAP, Block, Notes, Table, Title, styled
from xbench.report.grid import Grid, Series, baselines
from xbench.report.ranking import Group, Ranking, Ranks, failure
from xbench.schema.result import FAILING
from xbench.stats.verdicts import verdict_of

_MOST_TIED = 4


def lead(ranks: Ranks) -> list[str]:
    """For each group: a sentence for each ranking, and what could make a reader doubt it."""
    paragraphs = []
    for group in ranks.groups:
        said = []
        for ranking in group.rankings:
            said += [_winner(ranks.grid, group, ranking), *_cautions(group, ranking)]
        if not said and len(group.unranked) > 1 and not all(map(failure, group.unranked)):
            said = [_no_winner(group)]
        if said:
            where = f"On {group.device}: " if group.device else ""
            paragraphs.append(where + " ".join(said + _not_ranked(group)))
    return paragraphs


def _no_winner(group: Group) -> str:
    plain = [series for series in group.unranked if not _doubts(series)]
    if len(plain) == 1:
        return f"No winner, as only {_name(group, plain[0])} can be ranked."
    return "No winner, as no two backends ran the same case." if plain else "No winner."


def _cautions(group: Group, ranking: Ranking) -> Iterator[str]:
    first, *others = ranking.behind
    for other in others if len(ranking.cases) < len(group.times_us[first]) else ():
        pair = group.head_to_head(first, other)
        if len(pair.cases) > len(ranking.cases) and first not in pair.tied:
            yield (
                f"But over the {len(pair.cases)} cases that both ran, {_name(group, other)} is "
                f"{figures.ratio(pair.behind[first].median)} as fast as {_name(group, first)}."
            )
            break
    if above := [_name(group, series) for series in ranking.behind if _doubts(series)]:
        yield f"Times above the ceiling were left out for {figures.some(above)}."
    timings = (series.results[key].timing for series in ranking.behind for key in ranking.cases)
    if {"cold", "hot"} <= {timing.cache for timing in timings if timing}:
        yield "This mixes times with a hot cache and a cold one."


def _name(group: Group, series: Series) -> str:
    return series.backend_and_run if group.device else series.name


def _winner(grid: Grid, group: Group, ranking: Ranking) -> str:
    def name(series: Series) -> str:
        unchecked = any(series.results[key].status == "unchecked" for key in ranking.cases)
        return _name(group, series) + " (unchecked)" * unchecked

    # One that is right, but has no rank, may well be faster.
    fastest = "fastest" if all(map(failure, group.unranked)) else "fastest of those ranked"
    names = [name(series) for series in ranking.tied]
    if len(names) > _MOST_TIED:
        names[1:] = [f"{len(names) - 1} others"]
    slower = list(ranking.behind)[len(ranking.tied) :]
    unsure = bool(slower) and verdict_of(ranking.behind[slower[0]]) != "faster"
    who = f"{names[0]} {'seems' if unsure else 'is'} {fastest}"
    if names[1:]:
        who = f"{', '.join(names[:-1])} and {names[-1]} are tied for {fastest}"
        if any(verdict_of(ranking.behind[series]) == "noisy" for series in ranking.tied):
            who += " (too noisy to tell apart)"
    if len(grid.cases) > 1:
        common, every = len(ranking.cases), len(group.cases)
        some = f"the {common} of {every} cases in common"
        who += f" over {figures.count(every, 'case') if common == every else some}"
    if len(group.rankings) > 1:
        who += f" (such as {grid.labels.full(grid.cases[ranking.cases[0]])})"
    if not slower:
        return f"{who}."
    margin = figures.ratio(ranking.behind[slower[0]].median)
    return (
        f"{who}, {margin} as fast as {name(slower[0])}{', but that is too noisy to call' * unsure}."
    )


def _not_ranked(group: Group) -> list[str]:
    by_cause: dict[str, list[str]] = {}
    for series in group.unranked:
        if cause := next(iter(_doubts(series)), "too few cases" if group.rankings else None):
            by_cause.setdefault(cause, []).append(_name(group, series))
    parts = [f"{figures.some(names)} ({cause})" for cause, names in by_cause.items()]
    return [f"Not ranked: {'; '.join(parts)}."] if parts else []


def _doubts(series: Series) -> dict[str, int]:
    """How many of its cases do not count, by cause, gravest first."""
    counts: Counter[str] = Counter(row.status for row in series.results.values())
    found = {str(status): counts[status] for status in FAILING}
    found["above the ceiling"] = sum(map(figures.above_ceiling, series.results.values()))
    return {cause: amount for cause, amount in found.items() if amount}


def blocks(ranks: Ranks) -> list[Block]:
    if ranks.grid.checks_only:
        return [Title("Summary"), _checks(ranks.grid)]
    found: list[Block] = []
    for group in ranks.groups:
        unranked = group.unranked
        subject = f"Summary for {group.device}" if group.device else "Summary"
        for ranking in group.rankings:
            over = f"geometric mean over {figures.count(len(ranking.cases), 'case')}"
            over += ", weighted by time in the model" * (set(ranking.weights) != {1})
            found += [Title(subject, over), _table(ranks.grid, group, ranking, unranked)]
            unranked = []
        if len(unranked) > 1:
            found += [Title(subject), _table(ranks.grid, group, None, unranked)]
    meaning = "worst: its lowest speed in any case, as a multiple of the fastest there."
    return [*found, Notes([meaning] * any(group.rankings for group in ranks.groups))]


def _table(grid: Grid, group: Group, ranking: Ranking | None, unranked: list[Series]) -> Table:
    rows: list[dict[str, str]] = []
    if ranking:
        against, means = _speedups(grid, group, ranking)
        for series, place in ranking.places.items():
            unchecked = any(series.results[key].status == "unchecked" for key in ranking.cases)
            row = {
                "rank": str(place),
                "backend": styled(_label(group, series), "best" if place == 1 else None),
                f"vs {against}": figures.UNCHECKED_MARK * unchecked + figures.ratio(means[series]),
            }
            rows.append(row | _by_case(grid, group, series) | _note(group, series))
    for series in unranked:
        row = {"rank": GAP, "backend": _label(group, series)}
        if status := failure(series):
            row["rank"] = styled(status, "failing")
        else:
            row |= _by_case(grid, group, series)
        rows.append(row | _note(group, series))
    words = [name for name in ("worst case", "note") if any(name in row for row in rows)]
    headers = [*dict.fromkeys(name for row in rows for name in row if name not in words), *words]
    cells = [[row.get(name, "" if name in words else GAP) for name in headers] for row in rows]
    return Table([(header,) for header in headers], cells, labels=2, remarks=len(words))


def _label(group: Group, series: Series) -> str:
    return series.shortened(_name(group, series))


def _speedups(grid: Grid, group: Group, ranking: Ranking) -> tuple[str, dict[Series, float]]:
    """Against the baseline if it is ranked here, once. Otherwise against the first."""
    baseline = baselines(grid.report.results)[:1]
    named = [series for series in ranking.behind if series.backend in baseline]
    against = named[0] if len(named) == 1 else next(iter(ranking.behind))
    means = {series: ranking.time_over(against, series).median for series in ranking.behind}
    return _label(group, against), means


def _by_case(grid: Grid, group: Group, series: Series) -> dict[str, str]:
    if not (behind := group.behind[series]):
        return {}
    losses = [key for key in behind if not group.is_best(series, key)]
    cells = {"best in": f"{len(behind) - len(losses)} of {len(behind)}"}
    if losses:
        worst = max(losses, key=lambda key: behind[key].median)
        case = grid.cases[worst]
        where = grid.labels.full(case)
        cells["worst"] = figures.ratio(1 / behind[worst].median)
        cells["worst case"] = where.removeprefix(f"{case.op} ") if len(grid.ops) == 1 else where
    return cells


def _note(group: Group, series: Series) -> dict[str, str]:
    if not (doubts := _doubts(series)):
        ran, every = len(group.times_us[series]), len(group.cases)
        return {"note": f"ran {ran} of {every}"} if ran < every else {}
    text = ", ".join(f"{cause} in {amount}" for cause, amount in doubts.items())
    failing = failure(series)
    return {
        "note": styled(f"{text} of {len(series.results)}", "failing" if failing else "doubtful")
    }


def _checks(grid: Grid) -> Table:
    statuses = list(dict.fromkeys(["ok", "wrong", *(row.status for row in grid.report.results)]))
    rows = []
    for series in grid.series:
        results = list(series.results.values())
        counts: Counter[str] = Counter(result.status for result in results)
        tally = [str(counts[status]) for status in statuses]
        rows.append([series.shortened(series.name), *tally, figures.worst_error(results)])
    headers = ["backend", *statuses, "error / bound"]
    return Table([(header,) for header in headers], rows, labels=1)
