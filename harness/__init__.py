"""Benchmarks variants of a tabular model on TabArena: speed, identity of predictions and Elo."""
