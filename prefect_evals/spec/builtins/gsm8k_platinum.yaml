# GSM8K-Platinum (Vendrow et al., 2025), for reasoning models. The prompt is that of version 3 of lm-eval's task.
version: 1
data: {hub: madrylab/gsm8k-platinum, config: main, split: test}
shots:
  data: {hub: madrylab/gsm8k-platinum, config: main, split: test}
  count: 0
  pick: lm-eval
chat: true
prompt: "Question: {{ question }}\nAnswer:"
target: "{{ answer }}"
generation: {max_tokens: 16384, temperature: 0.6, top_p: 0.95}
scorers: [{name: number, metric: accuracy}]
