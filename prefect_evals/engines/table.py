"""The table of settings by engine in the manual. `python -m prefect_evals.engines.table` prints it."""

from prefect_evals.engines.registry import ENGINES
from prefect_evals.utils.generation_config import Generation

_COLUMNS = {
    "openvino": {"name": "openvino"},
    "transformers": {"name": "transformers"},
    "vllm": {"name": "vllm"},
    "openvino, stateful": {"name": "openvino", "pipeline": "stateful"},
    "tensorrt-llm": {"name": "tensorrt-llm"},
    "tensorrt-llm, pytorch": {"name": "tensorrt-llm", "backend": "pytorch"},
}


def settings_table() -> str:
    engines = [ENGINES[options["name"]].model_validate(options) for options in _COLUMNS.values()]
    by_support: dict[tuple[str, ...], list[str]] = {}
    for setting in Generation.model_fields:
        support = tuple("yes" if engine.capabilities.honours(setting) else "refused" for engine in engines)
        by_support.setdefault(support, []).append(f"`{setting}`")
    rows = [("setting", *_COLUMNS), ("---",) * (len(engines) + 1)]
    rows += [(", ".join(settings), *support) for support, settings in by_support.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(settings_table())
