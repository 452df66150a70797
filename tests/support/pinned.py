"""An interpreter for `engine.python` in which every engine describes itself alike on every machine.

Packages have fixed versions, and Triton has a fixed model. `describe` is the real one, and `standin.py` generates.
"""

import importlib
import importlib.metadata
import platform
import runpy
import shutil
import sys

import standin
import tensorrt_standin


async def ask_triton(options):
    from prefect_evals.engines.triton.metadata import TritonModel

    inputs = dict.fromkeys(("input_ids", "request_output_len", "end_id"))
    return TritonModel(options["model"], inputs, {"output_ids"}, True, False, options["model"], {})


def generate_with_the_standin():
    for name in ("openvino", "transformers", "vllm", "tensorrt_llm", "triton"):
        engine = importlib.import_module(f"prefect_evals.engines.{name}.engine")
        engine.load = lambda options, folder, load_config: standin.ScriptedRunner(options, "model", load_config)
        engine.build = lambda options, source, out, **sizes: shutil.copy(f"{source}/model.safetensors", out)
        engine._ask = ask_triton


if __name__ == "__main__":
    tensorrt_standin.install(needs_torch=False)
    importlib.metadata.version = lambda name: "1.2.1"
    platform.system, platform.machine = lambda: "Linux", lambda: "x86_64"
    generate_with_the_standin()
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
