# MBPP (Austin et al., 2021), as in version 1 of lm-eval's task.
# Unlike there, a problem's set-up code runs too, without which task 367 cannot be passed.
version: 1
data: {hub: google-research-datasets/mbpp, config: full, split: test}
id: task_id
shots:
  data: {hub: google-research-datasets/mbpp, config: full, split: prompt}
  count: 3
  ids: [2, 3, 4]
  delimiter: ""
  answer: "{{ code }}\n[DONE]"
chat: false
truncate: left
prompt: |
  You are an expert Python programmer, and here is your task: {{ text }} Your code should pass these tests:

  {{ (test_list | fromjson)[:3] | join('\n') }}
  [BEGIN]
generation: {max_tokens: 256, stop: ["[DONE]"]}
scorers:
  - name: code
    metric: pass
    extract: all
    program: |
      {{ output }}
      {{ record.get('test_setup_code') or '' }}
      {{ test_list | fromjson | join('\n') }}
