name: shapes
candidates:
  smol: {model: HuggingFaceTB/SmolVLM-256M-Instruct, engine: transformers}
benchmarks:
  shapes:
    data: questions.jsonl
    images: image
    prompt: "{{ question }} Answer in one word."
    target: "{{ answer }}"
    generation: {max_tokens: 8}
    scorers: [{name: contains, ignore_case: true}]
