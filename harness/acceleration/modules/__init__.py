"""Replay and exact attention for any torch module, or for an object that holds one."""
