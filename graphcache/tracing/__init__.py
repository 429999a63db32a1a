"""Turns one eager call into a tape of operators and guards."""
