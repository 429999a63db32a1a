"""Released import paths. The protocol is in `harness.engine`, the engines in `harness.models`."""
