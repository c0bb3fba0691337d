# Table 2: six properties, masked. Its reports also hold Figures 2 and 5, and c-pos's holds Table 3.
# amnesic run --config paper/table2 --out runs/table2
format_version: 1
verbose: true
data: {corpus: ud-english-ewt, masked: true, mask_every: null, max_train_tokens: 100000, max_eval_tokens: null}
eraser: {probe: sgd, stop: majority}
controls: [rand, selectivity]
each:
  dep: {data.corpus: ud-english-ewt, data.property: dep}
  f-pos: {data.corpus: ud-english-ewt, data.property: f-pos}
  c-pos: {data.corpus: ud-english-ewt, data.property: c-pos}
  ner: {data.corpus: uner-english-ewt, data.property: ner}
  phrase-start: {data.corpus: gum, data.property: phrase-start}
  phrase-end: {data.corpus: gum, data.property: phrase-end}
