"""OpenVINO GenAI: its description, and the export that it loads."""

import sys
from typing import Any

from prefect_evals.errors import EngineError
from prefect_evals.worker.checkpoints import load_checkpoint
from prefect_evals.worker.installed import versions
from prefect_evals.worker.protocol import Runner

# A 16-bit export also rounds the rotary frequencies, and is no faster on a CPU.
_LOSSLESS = "fp32"


def describe(options: dict[str, Any], is_export: bool) -> dict[str, Any]:
    if is_export and options["weights"]:
        raise EngineError("the model is already exported. Remove `weights`, or name the original model")
    runtime = versions("openvino", "openvino-genai", "openvino", "tokenizers")
    del runtime["tokenizers"]
    recipe = None
    if not is_export:
        exporters = versions("openvino", "optimum-intel", "openvino", "nncf", "transformers")
        recipe = {"weights": options["weights"] or _LOSSLESS, "versions": exporters}
    shaping = {key: options[key] for key in ("name", "device", "precision")}
    shaping["cache_precision"] = _cache_precision(options)
    return {"identity": shaping | {"versions": runtime, "export": recipe}, "recipe": recipe}


def _cache_precision(options: dict[str, Any]) -> str:
    if options["precision"] != "bf16":
        return str(options["cache_precision"] or "f16")
    if options["cache_precision"]:
        raise EngineError("with `precision: bf16` the cache is bf16 too. Remove `cache_precision`")
    return "bf16"


def build(options: dict[str, Any], source: str, out: str) -> None:
    from optimum.commands.optimum_cli import main

    # The exporter would fill in missing tensors without a word.
    load_checkpoint(source, "auto")
    sys.argv = [
        *("optimum-cli", "export", "openvino", "--model", source, "--task", "text-generation-with-past"),
        *("--weight-format", options["weights"] or _LOSSLESS, "--disable-convert-tokenizer", out),
    ]
    main()


def load(options: dict[str, Any], folder: str) -> Runner:
    from prefect_evals.worker.openvino_runner import OpenVinoRunner

    return OpenVinoRunner(options | {"cache_precision": _cache_precision(options)}, folder)
