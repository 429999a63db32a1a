# Every key, its default and its meaning are in harness/config/schema.py and docs/running.md.
defaults:
  - schema
  - suite: tabarena
  - model: kumo
  - _self_
  - experiment: null

model:
  weights: ${suite.default_weights}
