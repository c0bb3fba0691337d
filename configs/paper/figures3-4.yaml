# Figures 3 and 4: erase at each layer, then probe the later ones and score the prediction.
# amnesic layers --config paper/figures3-4 --out runs/figures3-4
# Masked, the paper fits at the mask and erases at every position, which `edit_at: all` asks for.
format_version: 1
verbose: true
data: {corpus: ud-english-ewt, masked: false, mask_every: null, max_train_tokens: 100000, max_eval_tokens: null}
eraser: {probe: sgd, stop: majority}
controls: [rand]
control_seeds: 1
each:
  c-pos: {data.corpus: ud-english-ewt, data.property: c-pos}
  ner: {data.corpus: uner-english-ewt, data.property: ner}
  phrase-start: {data.corpus: gum, data.property: phrase-start}
  phrase-end: {data.corpus: gum, data.property: phrase-end}
  c-pos-masked: {data.corpus: ud-english-ewt, data.property: c-pos, data.masked: true, data.edit_at: all}
  ner-masked: {data.corpus: uner-english-ewt, data.property: ner, data.masked: true, data.edit_at: all}
  phrase-start-masked: {data.corpus: gum, data.property: phrase-start, data.masked: true, data.edit_at: all}
  phrase-end-masked: {data.corpus: gum, data.property: phrase-end, data.masked: true, data.edit_at: all}
