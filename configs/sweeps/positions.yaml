# Number agreement in GPT-2, with one trial for each layer and position.
# wandb sweep configs/sweeps/positions.yaml, then wandb agent SWEEP_ID on each machine.
name: amnesic-positions
project: lightning-amnesic
program: amnesic
# One JSON file keeps each value's type, which --key=value would lose.
command: ["${program}", run, --config, "${args_json_file}"]
method: grid
metric: {name: beyond_placebo, goal: maximize}
parameters:
  model.backbone: {value: openai-community/gpt2}
  # Not layer 12, from which an edit at the subject cannot reach the verb.
  model.layer: {values: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]}
  data.edit_at: {values: [subject, scored]}
  data.corpus: {value: ud-english-ewt}
  data.property: {value: "feats:Number@NOUN"}
  data.pieces: {value: last}
  data.max_train_tokens: {value: 10000}
  data.dev: {value: agreement}
  data.dev_property: {value: number}
  data.score_at: {value: verb}
  data.foil: {value: wrong}
  eraser.method: {value: leace}
  controls: {value: [rand]}
  interventions: {value: [swap]}
