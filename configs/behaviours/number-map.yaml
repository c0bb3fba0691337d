# Where does GPT-2 hold the subject's number on its way to the verb? On built-in text, so it needs only the model.
# amnesic layers --config behaviours/number-map --out runs/number-map
format_version: 1
model: {backbone: openai-community/gpt2}
data:
  property: feats:Number@NOUN
  pieces: last
  max_train_tokens: null
  dev: sample-agreement
  dev_property: number
  score_at: verb
  foil: wrong
eraser: {method: leace}
positions: [subject, attractor, scored]
controls: [rand]
interventions: [swap]
recovery: false
