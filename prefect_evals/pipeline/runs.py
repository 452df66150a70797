"""An evaluation and a build, stage by stage. Both take the spec and the store that `preflight` returns."""

import datetime
import logging
from typing import TypedDict

from prefect_evals.execution.prebuild import BuildReport
from prefect_evals.pipeline.hooks import Hooks
from prefect_evals.pipeline.stages import Run, build_engines, generate_all_missing, planned, replanning_once
from prefect_evals.results.compare.gate_checks import rules_of
from prefect_evals.results.compare.gate_warnings import gate_warnings
from prefect_evals.results.manifest import keys_used
from prefect_evals.results.publish import RunFacts, publish
from prefect_evals.results.rescore import start_rescoring
from prefect_evals.spec import Spec
from prefect_evals.store.documents import Summary

logger = logging.getLogger(__name__)


def run_evaluation(
    spec: Spec, store: str, limit: int | None = None, fresh: bool = False, hooks: Hooks | None = None
) -> Summary:
    """Return the summary, also when the run is incomplete or its gate does not pass."""
    hooks = hooks or Hooks()
    started = datetime.datetime.now(datetime.UTC)

    def stages(run: Run) -> Summary:
        with planned(run) as (plan, uses):
            rules = rules_of(plan)
            for warning in gate_warnings(plan, rules):
                logger.warning(warning)
            plan.begin()

            timing = generate_all_missing(run, plan)

            # Judges and drift read the outputs of the first pass, and judges a stored baseline's too.
            rescoring = start_rescoring(plan, rules)
            if plan.has_second_pass:
                plan.add_second_pass()
                timing += [{**lane, "second_pass": True} for lane in generate_all_missing(run, plan)]
                uses = keys_used(plan)  # Its requests may have needed other builds.

            # Score and publish the version, apply the gate, store the report, record the run, and promote.
            facts = RunFacts(started=started, timing=timing, flow_run_id=run.hooks.run_id, uses=uses)
            return run.hooks.run_publication(plan, lambda: publish(plan, rules, rescoring, facts))

    with hooks.open_launchers(spec, store) as launchers:
        return replanning_once(stages, Run(spec, store, limit, fresh, hooks, launchers))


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
        with planned(run) as (plan, _):
            return build_engines(run, plan)

    with hooks.open_launchers(spec, store) as launchers:
        builds = replanning_once(stages, Run(spec, store, limit, hooks=hooks, launchers=launchers))
    return BuildSummary(name=spec.name, complete=not any(build["error"] for build in builds), builds=builds)
