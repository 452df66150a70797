# HumanEval (Chen et al., 2021), as in version 1 of lm-eval's task.
version: 1
data: {hub: openai/openai_humaneval, split: test}
id: task_id
chat: false
truncate: left
prompt: "{{ prompt }}"
generation: {max_tokens: 1024, stop: ["\nclass", "\ndef", "\n#", "\nif", "\nprint"]}
scorers:
  - name: code
    metric: pass
    extract: all
    program: "{{ prompt }}{{ output }}\n{{ test }}\ncheck({{ entry_point }})"
