"""One file for each upstream package that runs in a child process."""
