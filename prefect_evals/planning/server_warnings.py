"""What servers' replies have shown that a user must know. It covers judges too, whose rows are never published."""

import logging
from collections.abc import Mapping

from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.run_db import RunDB

logger = logging.getLogger(__name__)


def warn_of_servers(models: Mapping[str, ResolvedModel], run_db: RunDB) -> None:
    for name, resolved in models.items():
        if not resolved.engine.capabilities.is_server:
            continue
        served_models = run_db.served_models(resolved.fingerprint)
        if len(served_models) > 1:
            logger.warning(
                "Candidate %r: the model that answered changed within this run's outputs: %s. Name one exact `model`, "
                "or set a new `revision`.",
                name,
                ", ".join(f"{model!r} gave {count}" for model, count in served_models.items()),
            )
        elif served_models and name not in served_models:
            logger.info("Candidate %r was answered by %r.", name, *served_models)
        if cut := run_db.count_cut_prompts(resolved.fingerprint):
            logger.warning(
                "Candidate %r: the server cut %d prompts, to judge by the tokens that it counted. Raise its context "
                "(OLLAMA_CONTEXT_LENGTH on Ollama), and then change any `revision`.",
                name,
                cut,
            )
