# Which of GPT-2's attention heads find the indirect object? Each is patched from a text in which the other person gives.
# amnesic layers --config behaviours/indirect-objects --out runs/heads
format_version: 1
model: {backbone: openai-community/gpt2}
data: {corpus: sample-indirect-objects, property: giver, counterfactual: changed, edit_at: all, score_at: answer, foil: wrong}
parts: [heads]
