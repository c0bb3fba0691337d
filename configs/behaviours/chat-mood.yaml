# Does a chat model's reply follow the mood of the request, and can that be steered? A sentiment classifier judges.
# amnesic run --config behaviours/chat-mood --out runs/mood
format_version: 1
model: {backbone: HuggingFaceTB/SmolLM2-135M-Instruct, layer: 18}
data: {corpus: sample-moods, property: mood, pair: pair, chat_template: true}
eraser: {method: leace}
controls: []
judge: distilbert/distilbert-base-uncased-finetuned-sst-2-english
max_new_tokens: 20
strengths: [-2, -1, 1, 2]
