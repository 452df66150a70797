"""How many tokens a benchmark's images take, which only the model's own processor knows."""

import logging
from typing import cast

from prefect_evals.engines.process import run_job
from prefect_evals.errors import EngineError
from prefect_evals.planning.plan import Plan
from prefect_evals.utils.json_text import digest

logger = logging.getLogger(__name__)


class ImageTokenCounter:
    """Candidates with one processor are counted once."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._counts: dict[str, list[int]] = {}

    def fewest_and_most(self, benchmark: str, candidate: str) -> list[int] | None:
        """For one image, among the smallest, the largest and a few others. A server's are unknown."""
        setup, sizes = self._plan.setups.get((benchmark, candidate)), self._plan.benchmarks[benchmark].image_sizes
        if not (setup and setup.processor and sizes):
            return None
        key = digest(setup.processor, setup.placeholder, sizes)
        if key not in self._counts:
            resolved = self._plan.models[candidate]
            try:
                reply = run_job(
                    resolved.engine.python_with("torchvision"),
                    "count_image_tokens",
                    folder=resolved.model.folder,
                    settings=setup.processor,
                    placeholder=setup.placeholder,
                    sizes=sizes,
                    trust_remote_code=resolved.model.has_trusted_code,
                )
                self._counts[key] = cast(list[int], reply)
            except EngineError as error:  # A pool's hosts may have what this one lacks.
                logger.warning("The images' tokens are not counted for %s: %s", candidate, error)
                self._counts[key] = []
        counts = self._counts[key]
        return [min(counts), max(counts)] if counts else None
