# Each eraser, with the mean removed and kept. LEACE always keeps it, so its two trials agree.
# wandb sweep configs/sweeps/erasers.yaml, then wandb agent SWEEP_ID on each machine.
name: amnesic-erasers
project: lightning-amnesic
program: amnesic
# One JSON file keeps each value's type, which --key=value would lose.
command: ["${program}", run, --config, "${args_json_file}"]
method: grid
metric: {name: audit/left, goal: minimize}
parameters:
  data.corpus: {value: ud-english-ewt}
  eraser.method: {values: [inlp, mean, leace]}
  eraser.keep_mean: {values: [false, true]}
  controls: {value: [rand, matched, leace]}
