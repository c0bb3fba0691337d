# Table 3 and Section 6: masked c-pos by label, and how predictions change.
# amnesic run --config paper/table3 --out runs/table3
format_version: 1
verbose: true
data: {corpus: ud-english-ewt, property: c-pos, masked: true, mask_every: null, max_train_tokens: 100000, max_eval_tokens: null}
eraser: {probe: sgd, stop: majority}
controls: [rand]
