# Each property of the treebank, masked and not.
# wandb sweep configs/sweeps/properties.yaml, then wandb agent SWEEP_ID on each machine.
name: amnesic-properties
project: lightning-amnesic
program: amnesic
# One JSON file keeps each value's type, which --key=value would lose.
command: ["${program}", run, --config, "${args_json_file}"]
method: grid
metric: {name: beyond_placebo, goal: maximize}
parameters:
  data.corpus: {value: ud-english-ewt}
  data.property: {values: [c-pos, f-pos, dep]}
  data.masked: {values: [false, true]}
