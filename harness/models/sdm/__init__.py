"""What the models of structured-data-models share. Only workers and `accelerate` import it."""
