# Does an embedding model match a profile to a search for a trade by the gender of its name? On built-in text.
# amnesic run --config behaviours/name-embeddings --out runs/profiles
format_version: 1
model: {backbone: sentence-transformers/all-MiniLM-L6-v2}
data: {corpus: sample-profiles, property: gender, pair: pair, query: query}
eraser: {method: leace}
