# Does a checkpoint still call our functions? The tools are local, and the adapter comes from train.py.
name: shop
candidates:
  base: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
  tuned: {model: HuggingFaceTB/SmolLM2-135M-Instruct, adapter: ./adapter}
benchmarks:
  questions:
    data: questions.jsonl
    prompt: "{{ question }}"
    target: "{{ answer }}"
    tools:
      functions: ["shop:price", "shop:stock", "shop:multiply"]
      system_file: system.yaml
      expected: calls
      max_steps: 5
      max_errors: 1
    generation: {max_tokens: 64}
    scorers: [number, tool_name, tool_arguments, tool_format, tool_steps]
