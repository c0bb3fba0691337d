# Figures 2, 5 and 6: accuracy after each INLP round, beside Rand, the probe, and Hewitt and Liang's control task.
# amnesic run --config paper/figures2-5-6 --out runs/figures2-5-6
format_version: 1
verbose: true
data: {corpus: ud-english-ewt, masked: true, mask_every: null, max_train_tokens: 100000, max_eval_tokens: null}
eraser: {probe: sgd, stop: majority}
controls: [rand, control_task]
each:
  dep: {data.corpus: ud-english-ewt, data.property: dep}
  f-pos: {data.corpus: ud-english-ewt, data.property: f-pos}
  c-pos: {data.corpus: ud-english-ewt, data.property: c-pos}
  ner: {data.corpus: uner-english-ewt, data.property: ner}
  phrase-start: {data.corpus: gum, data.property: phrase-start}
  phrase-end: {data.corpus: gum, data.property: phrase-end}
