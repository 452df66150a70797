# The Berkeley Function Calling Leaderboard (Patil et al., 2025), version 4: one call, with one function on offer.
version: 1
data: https://raw.githubusercontent.com/ShishirPatil/gorilla/6ea57973c7a6097fd7c5915698c54c17c5b1b6c8/berkeley-function-call-leaderboard/bfcl_eval/data/BFCL_v4_simple_python.json
id: id
prompt: "{{ (question | fromjson)[0][-1].content }}"
tools: {column: function, expected: ground_truth, expected_in: possible_answer, max_steps: 1, max_errors: 0}
scorers:
  - {name: tool_arguments, metric: accuracy, rules: bfcl}
  - tool_name
  - tool_format
