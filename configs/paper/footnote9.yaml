# Footnote 9: fine-tuning with the label and no erasure.
# amnesic run --config paper/footnote9 --out runs/footnote9
format_version: 1
verbose: true
data: {corpus: ud-english-ewt, property: c-pos, masked: false, max_train_tokens: 100000}
eraser: {probe: sgd, stop: majority}
controls: [rand, selectivity_unerased]
