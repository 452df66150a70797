"""Have lm-eval build a task, or a group's tasks, on its own data or on the user's."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefect_evals.dataset.sources import Source, read_records, source_of, source_of_shots
from prefect_evals.errors import InputError, suggest
from prefect_evals.scoring.base import library
from prefect_evals.spec import Benchmark
from prefect_evals.utils.json_text import RawConfig
from prefect_evals.utils.paths import redact

_SPLITS = ("test_split", "validation_split")


@contextmanager
def _explaining_errors(name: str) -> Iterator[None]:
    # It warns of each default that its own tasks rely on.
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # A task is a small program, and can raise anything.
        problem = f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
        advice = "Check its YAML and its data. With no network, set `data` to local files that have the Hub's columns"
        raise InputError(redact(f"lm-eval cannot load {name} ({problem}). {advice}")) from None


def load_tasks(benchmark: Benchmark) -> list[Any]:
    name = str(benchmark.lm_eval_task)
    module = library("lm_eval.tasks", "lm-eval")
    with _explaining_errors(name):
        manager, file = _find(module, name, benchmark.include_path)
        load_yaml = library("lm_eval.tasks._yaml_loader", "lm-eval").load_yaml
        # Before its functions are imported, which may fetch and run its metric.
        if file and load_yaml(file, resolve_func=False).get("unsafe_code"):
            raise InputError(f"{name} runs the code that a model writes, which nothing here can do safely")
        config = load_yaml(file) if file else {"group": name}
        if benchmark.data or (benchmark.shots and benchmark.shots.data):
            if "group" in config or not benchmark.data:
                raise InputError("`data` replaces the data of one task, and `shots.data` needs it. Name a single task")
            loaded = manager.load([config | {"custom_dataset": lambda **_: _splits(benchmark, config)}])
        else:
            loaded = manager.load([name])
    for group in loaded["groups"].values():
        if any(not metric.weight_by_size for metric in group.aggregate_metric_list or ()):
            tasks = ", ".join(list(loaded["tasks"])[:20])
            raise InputError(f"the group {group.name} does not pool its tasks' rows. Make a benchmark of each: {tasks}")
    return list(loaded["tasks"].values())


def _find(module: Any, name: str, include_path: str | None) -> tuple[Any, Path | None]:
    """An index of all its tasks takes seconds, so the likely folders are tried first."""
    own = [Path(include_path)] if include_path else []
    if own and not own[0].is_dir():
        raise InputError(f"`include_path`: there is no folder {redact(str(include_path))}. It must be on this host")
    is_file = name.endswith((".yaml", ".yml"))
    if is_file:
        if not Path(name).is_file():
            raise InputError(f"there is no file {redact(name)}. It must be on this host")
        own.append(Path(name).parent)
    likely = [folder for folder in Path(module.__file__).parent.iterdir() if folder.name == name.partition("_")[0]]
    for has_all in (False, True):
        manager = module.TaskManager(include_path=likely + own, include_defaults=has_all)
        entries = manager.task_index
        key = next((key for key, entry in entries.items() if is_file and entry.yaml_path == Path(name)), name)
        if key in manager.all_subtasks or (has_all and key in entries):
            return manager, entries[key].yaml_path if key in manager.all_subtasks else None
    if is_file:
        return manager, Path(name)
    raise InputError(f"lm-eval has no task {name!r}. {suggest(name, entries)} For your own, set `include_path`")


def _splits(benchmark: Benchmark, config: RawConfig) -> dict[str, object]:
    """`data` is the split that is evaluated, and `shots.data` any other."""
    import datasets

    def dataset(source: Source) -> Any:
        records = [record.fields for record in read_records(*source)]
        columns = dict.fromkeys(name for record in records for name in record)
        return datasets.Dataset.from_dict({name: [record.get(name) for record in records] for name in columns})

    assert benchmark.data
    evaluated = next(filter(None, map(config.get, _SPLITS)), None)
    own = dataset(source_of(benchmark))
    shots = benchmark.shots
    sampling = config.get("fewshot_config") or {}
    pools = (sampling.get("split"), *map(config.get, ("fewshot_split", "training_split", *reversed(_SPLITS))))
    has_own_pool = "samples" in sampling or next(filter(None, pools), None) == evaluated
    if shots and shots.data and has_own_pool:
        raise InputError("this task does not take its shots from another split. Remove `shots.data`")
    count = shots.count if shots else config.get("num_fewshot")
    if count and not has_own_pool and not (shots and shots.data):
        raise InputError("this task takes its shots from another split. Set `shots: {data: FILE, count: N}`")
    others = dataset(source_of_shots(benchmark)) if shots and shots.data else own
    return defaultdict(lambda: others, {str(evaluated): own})
