"""One file for each job that the command line offers."""
