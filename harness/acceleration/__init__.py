"""`accelerate`: graph replay and fused kernels for structured-data-models and any torch module.

It imports torch, Triton, `graphcache` and that package, and nothing of the benchmark's runner.
"""
