# @package _global_
# Two releases that compute the same bits: a comparison that must find identical predictions.
baseline: v0_2_1
candidates: [v0_4_0]

variants:
  v0_2_1: {release: "0.2.1"}
  v0_4_0: {release: "0.4.0"}
