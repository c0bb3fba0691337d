# Every eraser on one property, from one encoding. Add --data.corpus and --data.property for your own question.
# amnesic run --config erasers --out runs/erasers
format_version: 1
verbose: true
controls: [rand, matched, leace]
curve_tokens: 0
each:
  inlp-sgd: {eraser.method: inlp, eraser.probe: sgd}
  inlp-svm: {eraser.method: inlp, eraser.probe: svm}
  inlp-ridge: {eraser.method: inlp, eraser.probe: ridge}
  mean: {eraser.method: mean}
  leace: {eraser.method: leace}
