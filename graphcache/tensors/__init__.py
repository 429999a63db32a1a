"""Tensors, the values that hold them, and the state of torch that bears on them."""
