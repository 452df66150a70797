"""Which of the library's errors in opening a model would come again on another try."""

import contextlib
import re
import traceback
from collections.abc import Iterator

from prefect_evals.engines.tensorrt_llm.worker_options import GpuHost
from prefect_evals.errors import EngineError

_UNKNOWN_ARCHITECTURE = re.compile(
    "is not supported in TRT-LLM|does not support (AutoConfig|from_hugging_face)|Unknown (model )?architecture"
    "|does not recognize this architecture"
)
_OTHER_WAYS = {
    "tensorrt": "Set `backend: pytorch`, or use `engine: vllm`",
    "pytorch": "Install a later tensorrt-llm, or use `engine: vllm`",
}


@contextlib.contextmanager
def explaining_refusals(host: GpuHost) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # A worker's error comes as the cause of a general one.
        for cause in filter(None, (error, error.__cause__)):
            if _UNKNOWN_ARCHITECTURE.search(str(cause)):
                raise _cannot_run(host["backend"], cause) from None
        if isinstance(error, ValueError | NotImplementedError):
            raise EngineError(_shortened(str(error))) from None
        if not (isinstance(error, RuntimeError) and "deserialize" in str(error)):
            raise
        here = f"{host['device']} (compute capability {host['capability']})"
        raise EngineError(
            f"the engine was built for another GPU or TensorRT than this {here} with TensorRT "
            f"{host['versions'].get('tensorrt')}; --verbose shows TensorRT's own words. Name the original model, so "
            "that an engine is built here"
        ) from None


@contextlib.contextmanager
def explaining_conversion() -> Iterator[None]:
    """A converter that knows an architecture's name, but not this variant of it, trips over a key or a shape."""
    try:
        yield
    except (AssertionError, AttributeError, LookupError, TypeError) as error:
        traceback.print_exc()
        raise _cannot_run("tensorrt", error) from None


def _cannot_run(backend: str, error: BaseException) -> EngineError:
    cause = _shortened(f"{type(error).__name__}: {error}")
    return EngineError(f"TensorRT-LLM's {backend} backend cannot run this model ({cause}). {_OTHER_WAYS[backend]}")


def _shortened(message: str) -> str:
    return " ".join(message.split())[:600]
