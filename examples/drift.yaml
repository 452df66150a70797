# What does quantising cost, and what does it gain? It needs no targets. The tickets are made up.
name: quantised
candidates:
  fp16: {model: HuggingFaceTB/SmolLM2-135M-Instruct, engine: {name: openvino, weights: fp16}}
  int8: {model: HuggingFaceTB/SmolLM2-135M-Instruct, engine: {name: openvino, weights: int8}}
  int4: {model: HuggingFaceTB/SmolLM2-135M-Instruct, engine: {name: openvino, weights: int4}}
benchmarks:
  replies:
    data: tickets.jsonl
    id: id
    prompt: "Reply to this support ticket: {{ text }}"
    generation: {max_tokens: 48}
drift: {reference: fp16}
