# WinoGrande (Sakaguchi et al., 2019), as in version 1 of lm-eval's task.
version: 1
data: {hub: allenai/winogrande, config: winogrande_xl, split: validation}
shots:
  data: {hub: allenai/winogrande, config: winogrande_xl, split: train}
  count: 0
  pick: lm-eval
  spare: true
chat: false
truncate: left
prompt: "{{ sentence[:sentence.index('_')] }}"
choices: ["{{ option1 }}", "{{ option2 }}"]
continuation: "{{ sentence.partition('_')[2] | trim }}"
target_index: "{{ (answer | int) - 1 }}"
scorers: [acc]
