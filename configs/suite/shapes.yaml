# Seeded twins of the 51 TabArena tables, for timing on a node with no network.
name: shapes
label: synthetic
