"""From a spec's `select` to its race, and from the race's end to the summary's `best`."""

from prefect_evals.errors import InputError, suggest, within
from prefect_evals.planning.plan import Plan
from prefect_evals.results.compare.checks import OVERALL, Scope
from prefect_evals.results.compare.cluster_scores import ScoreTable
from prefect_evals.results.compare.suite import scorers_of, suite_of
from prefect_evals.results.stopping.race import Race, standings
from prefect_evals.scoring.judge import Judge
from prefect_evals.store.documents import Best


def race_of(plan: Plan) -> Race | None:
    select = plan.spec.select
    if not select:
        return None
    suite, scorers = suite_of(plan), scorers_of(plan)
    with within("select"):
        scope = OVERALL if suite and select.by == str(OVERALL) else _named(select.by, list(scorers))
        scorer = scorers.get(scope)
        if scorer and scorer.totals().aggregation is None:
            raise InputError(f"{scope} has no confidence interval, since its task sums it up itself. Name another")
        rival = scorer.against if isinstance(scorer, Judge) else None
        benchmarks = [scope.benchmark] if scorer else [part.benchmark for part in suite]
        pairs = plan.spec.pairs()
        scored = [name for name in plan.spec.candidates if all((other, name) in pairs for other in benchmarks)]
        scored = [name for name in scored if name != rival]
        if unscored := [name for name in select.candidates or () if name not in scored]:
            raise InputError(f"{unscored[0]!r} has no score on {scope}. Leave it out of `candidates`")
        racers = [name for name in scored if name in (select.candidates or scored)]
        if len(racers) < 2:
            raise InputError(f"it needs two or more candidates with a score on {scope}. Add some, or remove it")
    if scorer:
        return Race(racers, scope, select.tolerance, scorer.higher_is_better)
    return Race(racers, scope, select.tolerance, suite=suite)


def _named(name: str, scopes: list[Scope]) -> Scope:
    matches = [scope for scope in scopes if name == str(scope)] or [scope for scope in scopes if name == scope.metric]
    if len(matches) > 1:
        raise InputError(f"several benchmarks have {name!r}. Name one, as in {matches[0]}, or race on `overall`")
    if not matches:
        hint = "Set `overall: true` beside `select`." if name == str(OVERALL) else suggest(name, map(str, scopes))
        raise InputError(f"`by`: there is no metric {name!r}. {hint}")
    return matches[0]


def best_in(table: ScoreTable, race: Race) -> Best:
    found = standings(table, race)
    return Best(
        by=str(race.scope),
        tolerance=race.tolerance,
        candidate=found.leader,
        ties=found.ties,
        behind=found.behind,
        unranked=found.unranked,
    )
