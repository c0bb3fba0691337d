# Number agreement in BERT: fit on a treebank's nouns, and choose the verb in the items of Gulordava et al. (2018).
# amnesic layers --config behaviours/number-bert --out runs/number-bert
format_version: 1
model: {backbone: google-bert/bert-base-uncased}
data:
  corpus: ud-english-ewt
  property: feats:Number@NOUN
  pieces: last
  max_train_tokens: 10000
  dev: agreement
  dev_property: number
  score_at: verb
  foil: wrong
  counterfactual: none  # a random noun would not agree with its determiner
eraser: {method: leace}
layers: [0, 2, 4, 6, 8, 10, 11]
positions: [subject, scored]
controls: [rand]
interventions: [swap]
recovery: false
