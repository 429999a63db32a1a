"""From stored results to figures and verdicts."""
