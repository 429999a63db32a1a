"""From a plan to stored results: devices, worker processes and their queue."""
