"""Build what a run would load, ahead of the run."""

from typing import Any

from prefect_evals.building import Build, build
from prefect_evals.errors import EngineError
from prefect_evals.loading import load_engine, seat
from prefect_evals.locations import redact
from prefect_evals.planning.ledger import open_ledger
from prefect_evals.planning.planner import Plan
from prefect_evals.store.store import Store


def prebuild(plan: Plan, candidates: list[str]) -> dict[str, Any]:
    """Build one lane's model, and compile it if its engine does. A failure is reported, not raised."""
    first, store = plan.generators[candidates[0]], Store(plan.store)
    report = {"candidates": candidates, "engine": first.engine.options.name, "state": "failed", "compiled": False}
    report |= {"folder": None, "uri": None, "error": None}
    try:
        built = build(first, store)
        if first.engine.options.compiles:
            _compile(plan, candidates, built)
    except EngineError as error:
        return report | {"error": str(error)}
    uri = None if built.state == "not needed" else redact(store.uri(f"builds/{built.key}"))
    return report | {
        "state": built.state,
        "compiled": first.engine.options.compiles,
        "folder": str(built.folder),
        "uri": uri,
    }


def _compile(plan: Plan, candidates: list[str], built: Build) -> None:
    """An engine compiles as it loads, so load it with each adapter and ask for nothing."""
    generators = [plan.generators[name] for name in candidates]
    seats = [seat(generator, plan.ledger.parent) for generator in generators]
    with open_ledger(plan.ledger) as ledger:
        extent = ledger.extent([generator.key for generator in generators])
    shards = (each.shard([]) for each in seats)
    with load_engine(built, seats, extent) as child:
        while "result" not in (message := child.receive()):
            if "wants" in message:
                child.send(next(shards, None))
            elif "fault" in message:
                raise EngineError(message["fault"])
