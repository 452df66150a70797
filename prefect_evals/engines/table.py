"""The table of settings by engine in docs/engines.md. `python -m prefect_evals.engines.table` prints it."""

from prefect_evals.engines.registry import AUTOMATIC, OpenVinoOptions, TensorRtOptions
from prefect_evals.utils.generation_config import Generation


def settings_table() -> str:
    engines = {name: kind.model_validate({}) for name, kind in AUTOMATIC.items()}
    engines["openvino, stateful"] = OpenVinoOptions(pipeline="stateful")
    engines |= {"tensorrt-llm": TensorRtOptions(), "tensorrt-llm, pytorch": TensorRtOptions(backend="pytorch")}
    by_support: dict[tuple[str, ...], list[str]] = {}
    for setting in Generation.model_fields:
        support = tuple("refused" if setting in engine.lacks else "yes" for engine in engines.values())
        by_support.setdefault(support, []).append(f"`{setting}`")
    rows = [("setting", *engines), ("---",) * (len(engines) + 1)]
    rows += [(", ".join(settings), *support) for support, settings in by_support.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(settings_table())
