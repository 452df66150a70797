# HellaSwag (Zellers et al., 2019), as in version 1 of lm-eval's task.
version: 1
data: {hub: Rowan/hellaswag, split: validation}
shots:
  data: {hub: Rowan/hellaswag, split: train}
  count: 0
  pick: lm-eval
  spare: true
chat: false
truncate: left
prompt: >-
  {{ (activity_label ~ ': ' ~ ctx_a ~ ' ' ~ ctx_b.capitalize())
  | trim | replace(' [title]', '. ') | regex_replace('\\[.*?\\]', '') | replace('  ', ' ') }}
choices: >-
  {{ endings | fromjson | map('trim') | map('replace', ' [title]', '. ') | map('regex_replace', '\\[.*?\\]', '')
  | map('replace', '  ', ' ') | list }}
target_index: "{{ label }}"
