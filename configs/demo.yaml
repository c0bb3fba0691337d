# Does a two-layer BERT use part of speech to predict masked words? On the built-in sample, so it needs only the model.
# amnesic run --config demo --out runs/demo
format_version: 1
data: {corpus: sample, property: c-pos, masked: true, max_train_tokens: null}
model: {backbone: google/bert_uncased_L-2_H-128_A-2}
eraser: {method: leace}
controls: [rand]
