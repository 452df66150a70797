# GPQA Diamond (Rein et al., 2023), for reasoning models. The data is gated, so log in to the Hub.
# The prompt is that of lm-eval's gpqa_diamond_cot_zeroshot. That shuffles the options by a generator that the whole
# process shares. Here the question's length places the right one, so that every run asks the same.
version: 1
data: {hub: Idavidrein/gpqa, config: gpqa_diamond, split: train}
chat: true
prompt: "\
  {% set wrong = [record['Incorrect Answer 1'], record['Incorrect Answer 2'], record['Incorrect Answer 3']] %}\
  {% set place = (Question | length) % 4 %}\
  What is the correct answer to this question:{{ Question }}\nChoices:\n\
  {% for option in wrong[:place] + [record['Correct Answer']] + wrong[place:] %}\
  ({{ 'ABCD'[loop.index0] }}) {{ option | trim | replace(' [title]', '. ') | replace('  ', ' ') }}\n\
  {% endfor %}Let's think step by step: "
target: "{{ 'ABCD'[(Question | length) % 4] }}"
generation: {max_tokens: 16384, temperature: 0.6, top_p: 0.95}
scorers: [{name: choice, metric: accuracy, letters: ABCD}]
