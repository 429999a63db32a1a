"""One file for each upstream package or service."""
