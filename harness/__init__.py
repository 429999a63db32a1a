"""Benchmarks variants of KumoTabular on TabArena: speed, identity of predictions and Elo."""
