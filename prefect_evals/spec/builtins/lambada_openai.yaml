# LAMBADA (Paperno et al., 2016) in OpenAI's form, as in version 1 of lm-eval's task.
version: 1
data: {hub: EleutherAI/lambada_openai, config: default, split: test}
chat: false
truncate: left
prompt: "{{ text.rpartition(' ')[0] }}"
continuation: " {{ text.rpartition(' ')[2] }}"
