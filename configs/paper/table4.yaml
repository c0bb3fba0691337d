# Table 4: each c-pos label against the rest, masked, for 60 rounds.
# amnesic labels --config paper/table4 --out runs/table4
format_version: 1
verbose: true
data: {corpus: ud-english-ewt, property: c-pos, masked: true, mask_every: null, max_train_tokens: 100000, max_eval_tokens: null}
eraser: {probe: sgd, stop: majority, rounds: 60}
controls: [rand]
labels: [VERB, NOUN, ADP, DET, NUM, PUNCT, PART, CCONJ, ADV, PRON, ADJ]
