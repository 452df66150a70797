name: kept
store: store
candidates:
  base: {model: ./model, engine: {name: transformers, python: ./python-standin}}
  tuned: {model: ./model, adapter: ./adapter, engine: {name: transformers, python: ./python-standin, dtype: float16}}
  old: {column: old}
benchmarks:
  texts: &asked
    data: data.jsonl
    id: id
    prompt: "{{ q }}"
    target: "{{ a }}"
    generation: {stop: [" so"], logprobs: true}
    scorers: [exact, chrf, macro_f1]
  sampled:
    <<: *asked
    generation: {temperature: 1, repeats: 2}
    scorers: [f1]
    cluster: topic
    candidates: [base, tuned]
  choices:
    {data: data.jsonl, prompt: "{{ q }}", choices: options, target_index: "{{ gold }}", candidates: [base, tuned]}
  calls:
    data: data.jsonl
    limit: 2
    group_by: topic
    prompt: "{{ q }}"
    tools: {functions: [{name: shop, description: Buy., parameters: {type: object}}]}
    candidates: [base]
drift: {reference: base}
gate: {baseline: base, max_drop: {exact: 0.99}, candidates: [old]}
