# HumanEval for chat models, as in version 4 of lm-eval's task.
version: 1
data: {hub: openai/openai_humaneval, split: test}
id: task_id
chat: true
truncate: left
prompt: "Write a solution to the following problem and make sure that it passes the tests:\n```python\n{{ prompt }}\n```\n"
prefill: "Here is the completed function:\n```python\n{{ prompt }}\n"
generation: {max_tokens: 1024, stop: ["\nclass", "\ndef", "\n#", "\nif", "\nprint"]}
scorers:
  - name: code
    metric: pass
    extract: until_fence
    program: "{{ prompt }}{{ output }}\n{{ test }}\ncheck({{ entry_point }})"
