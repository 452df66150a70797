# Does a small model sort support tickets as well as keyword rules do? The tickets are made up, and model-labelled.
name: tickets
candidates:
  smol: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
  rules: {column: rule_label}
benchmarks:
  sorting:
    data: tickets.jsonl
    id: id
    system: "You sort support tickets. Answer with one word: billing, login or shipping."
    prompt: "Ticket: {{ text }}"
    shots: {data: solved.jsonl, count: 6}
    target: "{{ label }}"
    generation: {max_tokens: 8, stop: ["\n", "."]}
    scorers: [{name: exact, ignore_case: true}]
