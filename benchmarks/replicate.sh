#!/usr/bin/env bash
# The commands behind the manual's replication and its comparison of erasers. They skip what has finished.
# Usage: benchmarks/replicate.sh PART [FLAG...]. The flags, such as --data.root FOLDER, go to every command.
set -euo pipefail

plain=(--data.masked false --data.max_train_tokens 30000 --data.max_eval_tokens 5000)

table1() {
  amnesic run --config paper/table1 --curve_tokens 0 --trainer.max_epochs 1 "${plain[@]}" --out runs/table1 "$@"
}

# Training vectors have every seventh piece masked at once, where the paper masks one at a time.
masked=(--eraser.probe svm --data.mask_every 7 --data.max_eval_tokens 5000)

table2() {
  local run=(amnesic run --config paper/table2 "${masked[@]}" --trainer.max_epochs 1 --out runs/table2 "$@")
  "${run[@]}" --only "[dep, f-pos]"
  "${run[@]}" --only "[c-pos]" --controls "[rand, selectivity, control_task]"
  "${run[@]}" --only "[ner, phrase-start, phrase-end]" --data.max_train_tokens 20000
}

table4() {
  amnesic labels --config paper/table4 "${masked[@]}" --out runs/table4 "$@"
}

layers() {
  amnesic layers --config paper/figures3-4 --eraser.probe svm --data.max_train_tokens 10000 --data.max_eval_tokens 2000 \
    --only "[c-pos, ner]" --max_control_seeds 4 --out runs/layers "$@"
}

# Entities once erasure is complete: INLP stops on its probe's loss.
entities() {
  local run=(amnesic run --data.corpus uner-english-ewt --data.property ner --curve_tokens 0 --controls "[rand]" "$@")
  "${run[@]}" "${plain[@]}" --out runs/ner/non-masked
  "${run[@]}" --data.max_train_tokens 20000 --data.max_eval_tokens 5000 --out runs/ner/masked
}

erasers() {
  amnesic run --config erasers --only "[inlp-svm, inlp-ridge, mean, leace]" --controls "[rand, matched]" \
    --data.corpus ud-english-ewt "${plain[@]}" --out runs/erasers "$@"
}

case "${1:-}" in
  table1 | table2 | table4 | layers | entities | erasers) "$@" ;;
  *) echo "Name a part: table1, table2, table4, layers, entities or erasers." >&2 && exit 2 ;;
esac
