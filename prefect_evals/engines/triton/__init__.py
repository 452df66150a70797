"""A Triton server with the TensorRT-LLM backend."""
