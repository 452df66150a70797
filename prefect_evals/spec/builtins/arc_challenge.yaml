# ARC-Challenge (Clark et al., 2018), as in version 1 of lm-eval's task.
version: 1
data: {hub: allenai/ai2_arc, config: ARC-Challenge, split: test}
shots:
  data: {hub: allenai/ai2_arc, config: ARC-Challenge, split: train}
  count: 0
  pick: lm-eval
chat: false
truncate: left
prompt: "Question: {{ question }}\nAnswer:"
choices: "{{ (choices | fromjson).text }}"
target_index: "{{ (choices | fromjson).label.index(answerKey) }}"
