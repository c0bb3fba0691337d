# Where does GPT-2 hold the subject's number, and is it linear there? On built-in minimal pairs, with a patch for the truth.
# amnesic layers --config behaviours/number-pairs --out runs/number-pairs
format_version: 1
model: {backbone: openai-community/gpt2}
data: {corpus: sample-pairs, property: number, pair: pair, score_at: verb, foil: wrong}
eraser: {method: leace}
positions: [subject, attractor, scored]
controls: []
audit: false
recovery: false
