# Does GPT-2 choose "he" or "she" by the gender that it holds at the noun? On built-in text.
# amnesic run --config behaviours/gender --out runs/gender
format_version: 1
model: {backbone: openai-community/gpt2, layer: 4}
data: {corpus: sample-gender, property: gender, pieces: last, max_train_tokens: null, score_at: pronoun, foil: wrong}
eraser: {method: leace}
controls: [rand, matched]
interventions: [swap]
