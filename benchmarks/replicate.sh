#!/usr/bin/env bash
# The commands behind the manual's replication and its comparison of erasers. They skip what has finished.
# Usage: benchmarks/replicate.sh PART [FLAG...]. The flags, such as --data.root FOLDER, go to every command.
set -euo pipefail

table1() {
  amnesic run --config paper/table1 --curve_tokens 0 --trainer.max_epochs 1 --out runs/table1 "$@"
}

table2() {
  local run=(amnesic run --config paper/table2 --eraser.probe svm --trainer.max_epochs 1 --out runs/table2 "$@")
  "${run[@]}" --only "[dep, f-pos]"
  run+=(--controls "[rand, selectivity, control_task]")
  "${run[@]}" --only "[c-pos]"
  "${run[@]}" --only "[ner, phrase-start, phrase-end]" --data.max_train_tokens 20000 --data.max_eval_tokens 10000
}

table4() {
  amnesic labels --config paper/table4 --eraser.probe svm --data.max_eval_tokens 10000 --out runs/table4 "$@"
}

layers() {
  local run=(amnesic layers --config paper/figures3-4 --eraser.probe svm --data.max_train_tokens 10000 --out runs/layers "$@")
  "${run[@]}" --only "[c-pos, ner, phrase-start, phrase-end]" --data.max_eval_tokens 2000
  "${run[@]}" --only "[c-pos-masked]" --data.max_eval_tokens 1000
}

# Entities once erasure is complete: INLP stops on its probe's loss.
entities() {
  local run=(amnesic run --data.corpus uner-english-ewt --data.property ner --curve_tokens 0 --controls "[rand]" "$@")
  "${run[@]}" --data.masked false --out runs/ner/non-masked
  "${run[@]}" --data.mask_every null --data.max_train_tokens 10000 --data.max_eval_tokens 4000 --out runs/ner/masked
}

erasers() {
  amnesic run --config erasers --only "[inlp-svm, inlp-ridge, mean, leace]" --controls "[rand, matched]" \
    --data.corpus ud-english-ewt --data.masked false --out runs/erasers "$@"
}

case "${1:-}" in
  table1 | table2 | table4 | layers | entities | erasers) "$@" ;;
  *) echo "Name a part: table1, table2, table4, layers, entities or erasers." >&2 && exit 2 ;;
esac
