"""`accelerate`: graph replay and fused kernels for the models of structured-data-models.

It imports torch, Triton, `graphcache` and that package, and nothing of the benchmark's runner.
"""
