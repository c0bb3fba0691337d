# Table 1: six properties, non-masked.
# amnesic run --config paper/table1 --out runs/table1
format_version: 1
verbose: true
data: {corpus: ud-english-ewt, masked: false, max_train_tokens: 100000}
eraser: {probe: sgd, stop: majority}
controls: [rand, matched, selectivity]
each:
  dep: {data.corpus: ud-english-ewt, data.property: dep}
  f-pos: {data.corpus: ud-english-ewt, data.property: f-pos}
  c-pos: {data.corpus: ud-english-ewt, data.property: c-pos}
  ner: {data.corpus: uner-english-ewt, data.property: ner}
  phrase-start: {data.corpus: gum, data.property: phrase-start}
  phrase-end: {data.corpus: gum, data.property: phrase-end}
