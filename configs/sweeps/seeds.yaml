# Five seeds, each with its own training sample, controls and head.
# wandb sweep configs/sweeps/seeds.yaml, then wandb agent SWEEP_ID on each machine.
name: amnesic-seeds
project: lightning-amnesic
program: amnesic
# One JSON file keeps each value's type, which --key=value would lose.
command: ["${program}", run, --config, "${args_json_file}"]
method: grid
metric: {name: beyond_placebo, goal: maximize}
parameters:
  data.corpus: {value: ud-english-ewt}
  seed_everything: {values: [0, 1, 2, 3, 4]}
