"""An evaluation and a build, stage by stage. Both take the spec and the store that `preflight` returns."""

import datetime
import logging
from typing import TypedDict

from prefect_evals.execution.prebuild import BuildReport
from prefect_evals.pipeline.hooks import Hooks
from prefect_evals.pipeline.rounds import run_in_rounds
from prefect_evals.pipeline.stages import (
    Run,
    build_engines,
    generate_first_pass,
    generate_second_pass,
    planned,
    replanning_once,
)
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.waves import Waves
from prefect_evals.results.gate.rules import GateRules, rules_of
from prefect_evals.results.gate.warnings import gate_warnings
from prefect_evals.results.publish import RunFacts, Scored, publish
from prefect_evals.results.rescore import add_second_pass, start_rescoring
from prefect_evals.results.score import ScoringStage
from prefect_evals.results.stopping.race import Race
from prefect_evals.results.stopping.referee import Referee, can_stop
from prefect_evals.results.stopping.select import race_of
from prefect_evals.results.trackers.send import send_run
from prefect_evals.spec import Spec
from prefect_evals.store.documents import RunLabels, Summary
from prefect_evals.store.store import Store
from prefect_evals.store.timing import LaneTiming
from prefect_evals.utils.batches import Executor

logger = logging.getLogger(__name__)


def run_evaluation(
    spec: Spec,
    store: str,
    limit: int | None = None,
    fresh: bool = False,
    hooks: Hooks | None = None,
    labels: RunLabels | None = None,
) -> Summary:
    """Return the summary, also when the run is incomplete or its gate does not pass."""
    hooks = hooks or Hooks()
    own_labels = labels or RunLabels(note=None, tags={}, git_commit=None)
    started = datetime.datetime.now(datetime.UTC)

    def stages(run: Run) -> Summary:
        with planned(run, overlaps=not spec.may_stop_early, reuses=True) as (plan, waves, workers, unchanged):
            rules, race = rules_of(plan), race_of(plan)
            facts = RunFacts(started=started, flow_run_id=run.hooks.run_id, timing=[], labels=own_labels)
            if unchanged:
                logger.info("Nothing that shapes the rows has changed, so they are not planned or scored again.")
                return run.hooks.run_publication(plan, lambda: publish(plan, rules, unchanged, facts))
            with run.hooks.open_scoring(spec, workers) as executor:
                if spec.may_stop_early:
                    scored, timing = _until_settled(run, waves, rules, race, executor)
                else:
                    scored, timing = _in_full(run, waves, rules, executor)

            # Publish the version, apply the gate, store the report, record the run, and promote.
            return run.hooks.run_publication(plan, lambda: publish(plan, rules, scored, facts._replace(timing=timing)))

    with hooks.open_launchers(spec, store) as launchers:
        summary = replanning_once(stages, Run(spec, store, limit, fresh, hooks, launchers))
    if exports := spec.export:
        hooks.run_stage("export", lambda: send_run(Store(store), summary, exports))
    return summary


def _in_full(run: Run, waves: Waves, rules: GateRules | None, executor: Executor) -> tuple[Scored, list[LaneTiming]]:
    plan, is_planned = waves.plan, waves.is_done
    if is_planned:
        _warn_of_the_gate(plan, rules)
    plan.begin()
    scoring = ScoringStage(plan, executor)
    timing = generate_first_pass(run, waves, scoring)
    if not is_planned:
        _warn_of_the_gate(plan, rules)

    # Judges and drift read the outputs of the first pass, and judges a stored baseline's too.
    rescoring = start_rescoring(plan, rules)
    if plan.has_second_pass:
        timing += generate_second_pass(run, plan, lambda: add_second_pass(plan, rescoring))
    if plan.has_kl_pass:
        timing += generate_second_pass(run, plan, plan.add_kl_requests)
    scoring.finish()
    if rescoring:
        baselines_scoring = ScoringStage(rescoring.plan, executor)
        baselines_scoring.add_all()
        baselines_scoring.finish()
    return Scored(rescoring, extent={}), timing


def _until_settled(
    run: Run, waves: Waves, rules: GateRules | None, race: Race | None, executor: Executor
) -> tuple[Scored, list[LaneTiming]]:
    plan = waves.plan
    if not can_stop(plan):
        return _in_full(run, waves, rules, executor)
    _warn_of_the_gate(plan, rules)
    plan.begin()
    rescoring = start_rescoring(plan, rules)
    referee = Referee(plan, rules, race, rescoring)
    extent, timing, generated_ahead = run_in_rounds(run, plan, referee, rescoring, executor)
    if plan.drift:
        timing += generate_second_pass(run, plan, plan.add_drift_requests)
    if plan.has_kl_pass:
        timing += generate_second_pass(run, plan, plan.add_kl_requests)
    return Scored(rescoring, extent, referee.curtailed, generated_ahead), timing


def _warn_of_the_gate(plan: Plan, rules: GateRules | None) -> None:
    for warning in gate_warnings(plan, rules):
        logger.warning(warning)


class BuildSummary(TypedDict):
    """What `build` returns."""

    name: str
    complete: bool
    builds: list[BuildReport]


def run_build(spec: Spec, store: str, hooks: Hooks | None = None) -> BuildSummary:
    """Return the summary, also when a build fails."""
    hooks = hooks or Hooks()
    engines = [candidate.engine for candidate in spec.candidates.values() if candidate.engine]
    # Only a compiled model depends on the requests, whose lengths set its shapes.
    limit = None if any(engine.capabilities.compiles for engine in engines) else 1

    def stages(run: Run) -> list[BuildReport]:
        with planned(run) as (plan, *_):
            return build_engines(run, plan)

    with hooks.open_launchers(spec, store) as launchers:
        builds = replanning_once(stages, Run(spec, store, limit, hooks=hooks, launchers=launchers))
    return BuildSummary(name=spec.name, complete=not any(build["error"] for build in builds), builds=builds)
