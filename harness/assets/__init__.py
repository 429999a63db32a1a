"""What a run needs from elsewhere: weights, sources, OpenML tasks and the Elo pool."""
