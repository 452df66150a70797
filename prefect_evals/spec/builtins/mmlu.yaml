# MMLU (Hendrycks et al., 2020), as in version 2 of lm-eval's group.
version: 1
data: {hub: cais/mmlu, config: all, split: test}
shots:
  data: {hub: cais/mmlu, config: all, split: dev}
  count: 0
  pick: lm-eval-first
  same: subject
chat: false
truncate: left
description: "The following are multiple choice questions (with answers) about {{ subject | replace('_', ' ') }}.\n\n"
prompt: |-
  {% set options = choices | fromjson %}{{ question | trim }}
  A. {{ options[0] }}
  B. {{ options[1] }}
  C. {{ options[2] }}
  D. {{ options[3] }}
  Answer:
choices: [A, B, C, D]
target_index: "{{ answer }}"
scorers: [acc]
group_by: subject
