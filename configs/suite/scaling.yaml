# One seeded table, with its rows, features and test rows varied one at a time.
name: scaling
label: synthetic
problem_type: binary
repeats: 2
rows: [250, 1000, 4000, 16000, 64000]
features: [4, 8, 16, 64, 256]
test_rows: [64, 250, 1000, 4000, 16000]
