"""Answers a call: eagerly, by a capture, or by a replay."""
