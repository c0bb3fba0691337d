#!/usr/bin/env bash
# The commands behind docs/replication.md and docs/erasers.md. They skip what has finished.
# Arguments, such as --data.root FOLDER, go to every command.
set -euo pipefail

amnesic run --config paper/table1 --examples 0 --curve_tokens 0 --trainer.max_epochs 1 --model.precision float32 --out runs/table1 "$@"

table2=(amnesic run --config paper/table2 --examples 0 --out runs/table2 --eraser.probe svm "$@")
"${table2[@]}" --only "[dep, f-pos]" --trainer.max_epochs 1
table2+=(--controls "[rand, selectivity, control_task]")
"${table2[@]}" --only "[c-pos]" --trainer.max_epochs 1
"${table2[@]}" --only "[ner, phrase-start, phrase-end]" --trainer.max_epochs 3 \
  --data.max_train_tokens 20000 --data.max_eval_tokens 10000 --model.precision float32

amnesic labels --config paper/table4 --out runs/table4 --eraser.probe svm --data.max_eval_tokens 10000 "$@"

layers=(amnesic layers --config paper/figures3-4 --out runs/layers --eraser.probe svm --data.max_train_tokens 10000 \
  --model.precision float32 "$@")
"${layers[@]}" --only "[c-pos, ner, phrase-start, phrase-end]" --data.max_eval_tokens 2000
"${layers[@]}" --only "[c-pos-masked]" --data.max_eval_tokens 1000

# Entities once erasure is complete: INLP stops on its probe's loss.
ner=(amnesic run --data.corpus uner-english-ewt --data.property ner --examples 0 --curve_tokens 0 \
  --controls "[rand, matched, leace]" --model.precision float32 "$@")
"${ner[@]}" --out runs/ner/non-masked --data.masked false
"${ner[@]}" --out runs/ner/masked --data.masked true --data.mask_every null --data.max_train_tokens 10000 --data.max_eval_tokens 4000

# Each property beside a placebo, for which only LEACE is needed.
placebo=(amnesic run --config paper/table1 --eraser.method leace --eraser.probe svm --eraser.stop null --controls "[rand]" \
  --examples 0 --model.precision float32 "$@")
"${placebo[@]}" --out runs/placebo/masked --data.masked true --data.max_train_tokens 12000
"${placebo[@]}" --out runs/placebo/non-masked --data.max_train_tokens 30000 --data.max_eval_tokens 5000

# Table 1's runs stand for the sgd probe in the comparison of erasers.
while read -r corpus property tokens; do
  amnesic run --config erasers --only "[inlp-svm, inlp-ridge, mean, leace]" --examples 0 \
    --out "runs/erasers/${property#feats:}" --controls "[rand, matched]" --model.precision float32 --data.masked false \
    --data.corpus "$corpus" --data.property "$property" --data.max_train_tokens "$tokens" --data.max_eval_tokens 5000 "$@"
done <<SIZES
ud-english-ewt c-pos 100000
ud-english-ewt dep 30000
ud-english-ewt f-pos 30000
ud-english-ewt feats:Number 50000
uner-english-ewt ner 100000
gum phrase-start 30000
gum phrase-end 30000
SIZES
