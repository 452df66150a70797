# AIME 2024, for reasoning models. The prompt is that of lm-eval's task.
version: 1
data: {hub: Maxwell-Jia/AIME_2024, split: train}
chat: true
prompt: "Question: {{ Problem }}\nAnswer:"
target: "{{ Answer }}"
# With 30 problems, one draw of each would say little.
generation: {max_tokens: 32768, temperature: 0.6, top_p: 0.95, repeats: 8}
scorers: [{name: math, metric: accuracy}]
