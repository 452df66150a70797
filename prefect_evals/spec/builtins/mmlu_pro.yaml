# MMLU-Pro (Wang et al., 2024), for reasoning models. The prompt is that of version 3.1 of lm-eval's tasks.
version: 1
data: {hub: TIGER-Lab/MMLU-Pro, split: test}
shots:
  data: {hub: TIGER-Lab/MMLU-Pro, split: validation}
  count: 0
  pick: lm-eval-first
  same: category
  answer: "{{ cot_content | replace(\"A: Let's think step by step. \", '') }}"
chat: true
description: >
  The following are multiple choice questions (with answers) about {{ category }}. Think step by step and then finish
  your answer with "the answer is (X)" where X is the correct letter choice.
prompt: |-
  Question:
  {{ question }}
  Options:
  {% for option in (options | fromjson)[:10] %}{{ "ABCDEFGHIJ"[loop.index0] }}. {{ option | trim }}
  {% endfor %}Answer: Let's think step by step.
target: "{{ answer }}"
generation: {max_tokens: 16384, temperature: 0.6, top_p: 0.95}
scorers: [{name: choice, metric: accuracy}]
group_by: category
