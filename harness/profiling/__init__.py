"""Where the time goes: a worker records traces, and the parent sums them."""
