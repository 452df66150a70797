"""The engine itself. This runs in a worker process, which detokenizes and applies the stops."""

from importlib.metadata import version
from typing import Any, TypedDict

from prefect_evals.engines import EngineDescription, EngineError, LoadConfig, Request, Update


class Options(TypedDict):
    """The fields of `GreedyOptions` that are read here."""

    dtype: str


def describe(options: Options, is_prebuilt: bool) -> EngineDescription:
    """Outputs are reused for as long as this stays the same, so it names all that could change one."""
    versions = {package: version(package) for package in ("torch", "transformers")}
    return EngineDescription({"dtype": options["dtype"], "versions": versions})


def load(options: Options, folder: str, config: LoadConfig) -> "GreedyRunner":
    from transformers import AutoModelForCausalLM

    model, report = AutoModelForCausalLM.from_pretrained(folder, dtype=options["dtype"], output_loading_info=True)
    if report["missing_keys"]:
        raise EngineError(f"the checkpoint lacks tensors, such as {min(report['missing_keys'])}. Save it again")
    return GreedyRunner(model.requires_grad_(False))


class GreedyRunner:
    mixes_adapters = False
    gives_logprobs = False

    def __init__(self, model: Any) -> None:
        self._model = model
        self._sequences: dict[str, list[int]] = {}

    def use(self, adapter: str | None) -> None:
        """The options claim no adapters, so this is always `None`."""

    def wants_requests(self) -> bool:
        return not self._sequences

    def add(self, requests: list[Request]) -> None:
        self._sequences |= {request.key: list(request.token_ids) for request in requests}

    def step(self) -> list[Update]:
        import torch

        key, token_ids = next(iter(self._sequences.items()))
        token_ids.append(int(self._model(torch.tensor([token_ids])).logits[0, -1].argmax()))
        return [Update(key, token_ids[-1:])]

    def end(self, key: str) -> None:
        del self._sequences[key]
