# Find one number in a long text, which is generated at the `data.lengths` that you choose.
version: 1
data: {lengths: [2048, 4096, 8192], samples: 20}
id: id
prompt: "{{ text }}\n\nQuestion: What is the secret number of the {{ owner }}?\nAnswer:"
target: "{{ answer }}"
generation: {max_tokens: 64}
# A base model goes on past its answer.
scorers: [{name: number, metric: accuracy, pick: first}]
group_by: length
