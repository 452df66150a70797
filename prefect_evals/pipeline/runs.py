"""An evaluation and a build, stage by stage. Both take the spec and the store that `preflight` returns."""

import datetime
import functools
import logging
from typing import TypedDict

from prefect_evals.execution.prebuild import BuildReport
from prefect_evals.pipeline.hooks import Hooks
from prefect_evals.pipeline.stages import Run, build_engines, generate_all_missing, planned, replanning_once
from prefect_evals.results.compare.gate_checks import rules_of
from prefect_evals.results.compare.gate_warnings import gate_warnings
from prefect_evals.results.publish import Summary, publish
from prefect_evals.results.rescore import start_rescoring
from prefect_evals.spec import Spec

logger = logging.getLogger(__name__)


def run_evaluation(
    spec: Spec, store: str, limit: int | None = None, fresh: bool = False, hooks: Hooks | None = None
) -> Summary:
    """Return the summary, also when the run is incomplete or its gate does not pass."""
    hooks, started = hooks or Hooks(), datetime.datetime.now(datetime.UTC)

    def stages(run: Run) -> Summary:
        with planned(run) as plan:
            rules = rules_of(plan)
            for doubt in gate_warnings(plan, rules) if rules else ():
                logger.warning(doubt)
            plan.begin()

            timing = generate_all_missing(run, plan)

            # Judges and drift read the answers of the first pass, and judges a stored baseline's too.
            rescoring = start_rescoring(plan, rules)
            if plan.has_second_pass:
                plan.add_second_pass()
                timing += [lane | {"second_pass": True} for lane in generate_all_missing(run, plan)]

            # Scores, the version, the gate, the report, the run's record and a promotion.
            publication = functools.partial(publish, plan, rules, rescoring, started, timing, run.hooks.run_id)
            return run.hooks.run_publication(plan, publication)

    with hooks.open_launchers(spec, store) as launchers:
        return replanning_once(stages, Run(spec, store, limit, fresh, hooks, launchers))


class BuildSummary(TypedDict):
    name: str
    complete: bool
    builds: list[BuildReport]


def run_build(spec: Spec, store: str, hooks: Hooks | None = None) -> BuildSummary:
    """Return the summary, also when a build fails."""
    hooks = hooks or Hooks()
    engines = [candidate.engine for candidate in spec.candidates.values() if candidate.engine]
    # Only a compiled model depends on the requests, whose lengths set its shapes.
    needs_all_requests = any(engine.capabilities.compiles for engine in engines)

    def stages(run: Run) -> list[BuildReport]:
        with planned(run) as plan:
            return build_engines(run, plan)

    with hooks.open_launchers(spec, store) as launchers:
        builds = replanning_once(
            stages, Run(spec, store, None if needs_all_requests else 1, hooks=hooks, launchers=launchers)
        )
    return {"name": spec.name, "complete": not any(build["error"] for build in builds), "builds": builds}
