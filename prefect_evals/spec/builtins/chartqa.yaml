# ChartQA (Masry et al., 2022): questions about charts, with relaxed accuracy. The prompt is lmms-eval's.
version: 1
data: {hub: HuggingFaceM4/ChartQA, split: test}
images: image
prompt: "{{ query }}\nAnswer the question with a single word."
target: "{{ label }}"
generation: {max_tokens: 16}
scorers: [{name: relaxed, metric: relaxed_accuracy, remove_full_stop: true}]
