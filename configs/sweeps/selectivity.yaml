# A Bayesian search over the selectivity head. It is judged on held-out training tokens, never on the reported ones.
# wandb sweep configs/sweeps/selectivity.yaml, then wandb agent SWEEP_ID on each machine.
name: amnesic-selectivity
project: lightning-amnesic
program: amnesic
# One JSON file keeps each value's type, which --key=value would lose.
command: ["${program}", run, --config, "${args_json_file}"]
method: bayes
metric: {name: selectivity/heldout_loss, goal: minimize}
run_cap: 20
parameters:
  data.corpus: {value: ud-english-ewt}
  controls: {value: [rand, selectivity]}
  model.head: {values: [mix, wide]}
  model.learning_rate: {distribution: log_uniform_values, min: 0.0001, max: 0.01}
  data.train_batch_size: {values: [256, 512, 1024]}
