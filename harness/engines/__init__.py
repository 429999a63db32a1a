"""What a worker asks of an engine. The engines themselves are in `harness.models`."""
