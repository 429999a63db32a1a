# @package _global_
# Two releases that hold the same code: a comparison that must find nothing.
baseline: v0_2_0
candidates: [v0_2_1]

variants:
  v0_2_0: {release: "0.2.0"}
  v0_2_1: {release: "0.2.1"}
