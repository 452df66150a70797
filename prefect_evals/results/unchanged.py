"""Find the version that a large run would only make again, so that it need neither plan nor score.

A run's record holds a digest of all that shaped its rows: the spec, the samples, the models, the stored outputs, and
the code. Only where that settles the rows does it get one.
"""

import hashlib
import sys
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

import prefect_evals
from prefect_evals.errors import InputError
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.spec import PLACEMENT_KEYS, without_secrets
from prefect_evals.store.documents import Manifest, RunRecord
from prefect_evals.store.generations import batches_of, is_named_for
from prefect_evals.store.runs import latest_runs
from prefect_evals.store.store import Store
from prefect_evals.store.versions import read_manifest, require_intact
from prefect_evals.utils.json_text import digest

# Fewer are planned and scored in a few seconds.
_FEWEST_ROWS = 10_000
_RUNS_SEARCHED = 10
_NO_PART_OF_ROWS = ("store", "gate", "export", "max_wait", "engine_timeout")


class Unchanged(NamedTuple):
    manifest: Manifest
    record: RunRecord
    """Of the run that made it."""


def find_unchanged(plan: Plan) -> Unchanged | None:
    gate = plan.spec.gate
    # A stored baseline is scored again, which takes this run's rows.
    if (gate and gate.baseline and gate.baseline not in plan.spec.candidates) or not _is_repeatable(plan):
        return None
    store = Store(plan.store)
    try:
        if not (records := [run for run in latest_runs(store, plan.spec.name, _RUNS_SEARCHED) if "inputs" in run]):
            return None
        batches = [path for key in _fingerprints(plan) for path in batches_of(store, key)]
        inputs = _digest(plan, batches)
        record = next((run for run in records if run["inputs"] == inputs), None)
        if not record or not all(is_named_for(path, store.sha256(path)) for path in batches):
            return None
        manifest = read_manifest(store, record["name"], record["version"])
        require_intact(store, manifest)
    except (InputError, FileNotFoundError):  # A run repairs what is damaged or has been pruned.
        return None
    return Unchanged(manifest, record)


def inputs_digest(plan: Plan) -> str | None:
    """Of a run that has all its rows, none of which failed."""
    if not _is_repeatable(plan):
        return None
    prefix = Store(plan.store).uri("")
    with open_run_db(plan.run_db) as run_db:
        return _digest(plan, [uri.removeprefix(prefix) for uri in run_db.batches_read()])


def _is_repeatable(plan: Plan) -> bool:
    """A server's replies call for warnings in every run, and a verdict that came early rests on the looks before it.

    Only a full run puts back the images that the store has lost.
    """
    if plan.is_fresh or plan.spec.may_stop_early or plan.has_media:
        return False
    rows = sum(plan.benchmarks[name].samples * plan.repeats(name, candidate) for name, candidate in plan.spec.pairs())
    if rows < _FEWEST_ROWS or any(own.is_served or own.data for own in plan.spec.candidates.values()):
        return False
    benchmarks = plan.benchmarks.values()
    return all(not loaded.lm_eval and all(scorer.is_repeatable for scorer in loaded.scorers) for loaded in benchmarks)


def _fingerprints(plan: Plan) -> list[str]:
    return sorted({resolved.fingerprint for resolved in plan.models.values()})


def _digest(plan: Plan, batches: list[str]) -> str:
    ignored = dict.fromkeys(_NO_PART_OF_ROWS, True) | {"candidates": {"__all__": set(PLACEMENT_KEYS)}}
    spec = without_secrets(plan.spec.model_dump(mode="json", exclude=ignored))
    models = []
    for resolved in plan.models.values():
        model, tokenizer = resolved.model, resolved.model.tokenizer
        spelling = tokenizer and (tokenizer.chat_template, tokenizer.special_tokens, tokenizer.bos_id, tokenizer.eos_id)
        models.append((resolved.fingerprint, model.context, model.vocab_size, spelling))
    samples = [(loaded.digest, loaded.available, loaded.left_out) for loaded in plan.benchmarks.values()]
    # As text, since the order of candidates, benchmarks and a schema's keys shapes the rows.
    return digest(
        ascii(spec), models, samples, sorted(plan.conversation_configs), plan.limit, sorted(batches), _code_digest()
    )


def _code_digest() -> str:
    """A release's number would miss an edit, and any installed package may be one that a scorer calls."""
    own = hashlib.sha256()
    for file in sorted(Path(prefect_evals.__file__).parent.rglob("*.py")):
        own.update(file.read_bytes())
    return digest(own.hexdigest(), sys.version, sorted(f"{found.name} {found.version}" for found in distributions()))
