# MATH-500 (Hendrycks et al., 2021), for reasoning models. The prompt is that of lm-eval's hendrycks_math500.
version: 1
data: {hub: HuggingFaceH4/MATH-500, split: test}
chat: true
prompt: "Problem: {{ problem }}\nAnswer:"
target: "{{ answer }}"
generation: {max_tokens: 16384, temperature: 0.6, top_p: 0.95}
scorers: [{name: math, metric: accuracy}]
