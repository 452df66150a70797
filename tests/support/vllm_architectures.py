"""For vLLM's warm interpreter. Given only a name, vLLM would inspect each of these in a new process."""

import importlib

from vllm import ModelRegistry

_CLASSES = {
    "LlamaForCausalLM": "llama",
    "GPT2LMHeadModel": "gpt2",
    "Gemma3ForConditionalGeneration": "gemma3_mm",
    "Qwen3_5ForConditionalGeneration": "qwen3_5",
    "DeepseekV3ForCausalLM": "deepseek_v2",
}
for name, module in _CLASSES.items():
    ModelRegistry.register_model(name, getattr(importlib.import_module(f"vllm.model_executor.models.{module}"), name))
