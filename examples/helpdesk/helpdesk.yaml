# Does the application find the right article? The articles and questions are made up, and model-labelled.
name: helpdesk
candidates:
  app: {function: "rag:answer", revision: v1}
benchmarks:
  questions:
    data: questions.jsonl
    id: id
    where: article
    prompt: "{{ question }}"
    target: "{{ article }}"
    scorers: ["checks:retrieved"]
