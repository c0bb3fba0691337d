# One trial for each site.
# wandb sweep configs/sweeps/layers.yaml, then wandb agent SWEEP_ID on each machine.
name: amnesic-layers
project: lightning-amnesic
program: amnesic
# One JSON file keeps each value's type, which --key=value would lose.
command: ["${program}", run, --config, "${args_json_file}"]
method: grid
metric: {name: beyond_placebo, goal: maximize}
parameters:
  data.corpus: {value: ud-english-ewt}
  model.layer: {values: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, head]}
  controls: {value: [rand, matched, leace]}
