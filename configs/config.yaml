# `harness --help` lists every key with its meaning.
defaults:
  - schema
  - suite: tabarena
  - model: kumo
  - _self_
  - experiment: null
