# Does BERT use part of speech to predict words? On the built-in sample, so it needs only the model.
# amnesic run --config demo --out runs/demo
format_version: 1
data: {corpus: sample, property: c-pos}
model: {backbone: google-bert/bert-base-uncased}
