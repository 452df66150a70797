# AIME 2025, for reasoning models. The prompt is that of lm-eval's task.
version: 1
data: {hub: math-ai/aime25, split: test}
chat: true
prompt: "Question: {{ problem }}\nAnswer:"
target: "{{ answer }}"
# With 30 problems, one draw of each would say little.
generation: {max_tokens: 32768, temperature: 0.6, top_p: 0.95, repeats: 8}
scorers: [{name: math, metric: accuracy}]
