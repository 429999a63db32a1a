"""One folder for each model. Its `SPEC` is all that the rest of the harness knows of it."""
