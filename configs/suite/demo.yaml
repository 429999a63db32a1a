# scikit-learn's bundled tables, cut to a few minutes on two cores.
name: demo
label: scikit-learn sample
default_weights: auto
repeats: 1
