# GSM8K (Cobbe et al., 2021), as in version 3 of lm-eval's task.
version: 1
data: {hub: openai/gsm8k, config: main, split: test}
shots:
  data: {hub: openai/gsm8k, config: main, split: train}
  count: 5
  pick: lm-eval
chat: false
truncate: left
prompt: "Question: {{ question }}\nAnswer:"
target: "{{ answer }}"
generation: {max_tokens: 256, stop: ["Question:", "</s>", "<|im_end|>"]}
scorers:
  - name: regex
    metric: strict-match
    pattern: '#### (-?[0-9.,]+)'
    ignore_case: true
    remove: &all_but_the_number [',', '\$', '(?s).*#### ', '\.$']
  - name: regex
    metric: flexible-extract
    pattern: '-?[$0-9.,]{2,}|-?[0-9]+'
    pick: last
    ignore_case: true
    remove: *all_but_the_number
