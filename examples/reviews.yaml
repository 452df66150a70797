# May a small model replace our keyword rules? The reviews are made up, and model-labelled.
name: reviews
candidates:
  smol: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
  rules: {column: rule_label}
benchmarks:
  sentiment:
    data: reviews.csv
    id: id
    chat: false
    description: "Review: It is terrible.\nSentiment: negative\n\nReview: It is great.\nSentiment: positive\n\n"
    prompt: "Review: {{ text }}\nSentiment:"
    target: "{{ label }}"
    generation: {max_tokens: 4, stop: "\n"}
    scorers: [exact]
gate: {baseline: rules, max_drop: 0.1}
