# Every key, its default and its meaning are in harness/config.py and docs/running.md.
defaults:
  - schema
  - suite: tabarena
  - model: kumo
  - _self_
  - experiment: null

baseline: eager
candidates: [graph, graph_full, graph_fused]

variants:
  eager: {graph: none}
  graph: {graph: network}
  graph_full: {graph: full}
  graph_fused: {graph: full, fused: true}

model:
  weights: ${suite.default_weights}
