"""Replays the model's calls as CUDA graphs, which removes the host's time."""
