# May the int8 build ship? It must keep 99% of the original's score over a suite, and fall clearly behind on no part.
# The lengths suit this small model. For a reasoning model, remove `generation`, and add aime25 and gpqa_diamond.
name: release
candidates:
  original: {model: HuggingFaceTB/SmolLM2-135M-Instruct, engine: {name: openvino, weights: fp16}}
  int8: {model: HuggingFaceTB/SmolLM2-135M-Instruct, engine: {name: openvino, weights: int8}}
benchmarks:
  code: {use: mbpp_instruct}
  maths: {use: gsm8k_platinum, generation: {max_tokens: 512}}
  knowledge: {use: mmlu_pro, generation: {max_tokens: 512}}
  long: {use: needle, data: {lengths: [1024, 4096], samples: 100}}
overall: {code.pass: 1, maths.accuracy: 1, knowledge.accuracy: 1, long.accuracy: 1}
gate:
  baseline: original
  min_recovery: 0.99
  rule: {code: unless_worse, maths: unless_worse, knowledge: unless_worse, long: unless_worse}
