# @package _global_
# Upstream's pull request 994 (batched estimators), with and without our graph cache.
baseline: pr994
candidates: [pr994_graph, pr994_graph_full]

variants:
  pr994:
    repo: https://github.com/NVIDIA/structured-data-models
    ref: refs/pull/994/head
  pr994_graph:
    repo: ${variants.pr994.repo}
    ref: ${variants.pr994.ref}
    graph: network
  pr994_graph_full:
    repo: ${variants.pr994.repo}
    ref: ${variants.pr994.ref}
    graph: full
