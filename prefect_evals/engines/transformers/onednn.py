"""Multiply in float32 with oneDNN. torch's default on x86 is MKL, which runs at half the speed on AMD's processors."""

import functools
from typing import Any

import torch


def multiply_with_onednn(model: Any) -> None:
    if not (torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")):
        return
    for layer in model.modules():
        # Any other kind, or one whose `forward` has been replaced, does more than multiply.
        is_plain = type(layer) is torch.nn.Linear and "forward" not in vars(layer)
        if is_plain and layer.weight.dtype == torch.float32 and layer.weight.is_cpu:
            layer.forward = functools.partial(_linear, layer.weight, layer.bias)


def _linear(weight: Any, bias: Any, inputs: Any) -> Any:
    if not inputs.numel():  # As for an expert that no token chose.
        return torch.nn.functional.linear(inputs, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
