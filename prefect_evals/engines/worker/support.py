"""Whether an engine can run a model, decided before the weights are downloaded."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path

from prefect_evals.engines.worker.protocol import Request
from prefect_evals.engines.worker.traits import ModelTraits
from prefect_evals.errors import RowError
from prefect_evals.utils.json_text import digest

# Every supported release of each engine has these, which saves the seconds that it takes to ask.
_KNOWN_EVERYWHERE = {"llama", "gpt2", "qwen2", "qwen3", "mistral"}
# By method, the module and the package with which transformers reads it.
_QUANTIZER_PACKAGES = {
    "gptq": ("gptqmodel", "gptqmodel"),
    "awq": ("gptqmodel", "gptqmodel"),
    "bitsandbytes": ("bitsandbytes", "bitsandbytes"),
    "compressed-tensors": ("compressed_tensors", "compressed-tensors"),
}


class Unsupported(Exception):
    """This engine cannot run the model, though another may."""


def require_architecture(knows: Callable[[ModelTraits], bool], traits: ModelTraits, notes: str) -> None:
    """`knows` imports the engine, so its answer is kept in the folder `notes` until a package is installed."""
    if traits.model_type in _KNOWN_EVERYWHERE and not traits.quantization:
        return
    installed = [(entry, Path(entry).stat().st_mtime_ns) for entry in sys.path if _holds_packages(entry)]
    note = Path(notes, digest(knows.__module__, installed, repr(traits)))
    yes, no = note.with_suffix(".yes"), note.with_suffix(".no")
    if not (yes.exists() or no.exists()):
        note.parent.mkdir(parents=True, exist_ok=True)
        (yes if knows(traits) else no).touch()
    if no.exists():
        quantised = f", quantised with {traits.quantization}" if traits.quantization else ""
        cause = f"the installed release does not run `{traits.model_type}` models{quantised}"
        if traits.has_own_code:
            cause += ". To run the model's own code, set `trust_remote_code: true` on transformers or vllm"
        raise Unsupported(cause)


def require_quantizer_package(traits: ModelTraits) -> None:
    """For an engine that opens the checkpoint with transformers."""
    if needed := _QUANTIZER_PACKAGES.get(str(traits.quantization)):
        module, package = needed
        if not importlib.util.find_spec(module):
            cause = f"the checkpoint is quantised with {traits.quantization}"
            raise Unsupported(f"{cause}. Install {package} for {sys.executable}")


def _holds_packages(entry: str) -> bool:
    return entry.endswith("-packages") and Path(entry).is_dir()


def require_torchvision(traits: ModelTraits) -> None:
    """Without it some processors do not load, and the rest resize in another way, under the same keys."""
    if traits.must_see and not importlib.util.find_spec("torchvision"):
        raise Unsupported(f"images need torchvision. Install it for {sys.executable}")


def require_context(request: Request, prompt_tokens: int) -> None:
    """For a prompt with images, whose length only the processor knows."""
    context = request.media and request.media.get("context")
    if context and prompt_tokens + request.max_tokens > context:
        raise RowError(
            f"with its images the prompt has {prompt_tokens} tokens, and with {request.max_tokens} new it exceeds the "
            f"context of {context}. Use fewer or smaller images, or lower `max_tokens`"
        )
