# MT-Bench's conversations (Zheng et al., 2023), graded by your candidate named `judge`.
# The rubric is ours, and one grade covers both turns, so the scores are not the leaderboard's.
version: 1
data: https://raw.githubusercontent.com/lm-sys/FastChat/main/fastchat/llm_judge/data/mt_bench/question.jsonl
id: question_id
chat: true
turns: turns
generation: {max_tokens: 1024}
scorers:
  - name: judge
    candidate: judge
    scale: [1, 10]
    rubric: >-
      Grade all of the assistant's answers together. Good answers are correct, do all that the user asked, and keep to
      what was said earlier in the conversation. Length alone earns nothing.
group_by: category
