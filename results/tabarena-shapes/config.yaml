suite:
  name: shapes
  label: synthetic
  default_weights: pretrained
  metric: null
  seed: 0
datasets: null
subset: null
max_splits: null
protocol: outer
latency:
  rows:
  - 1
  - 8
  - 64
  - 512
  mixed_up_to: null
  requests: 200
  warm_up: false
  seed: 0
baseline: eager
candidates:
- graph_fused
variants:
  eager:
    graph: none
    fused: false
    release: null
    repo: null
    ref: null
    tree: null
    model: {}
    env: {}
    threads: null
    requirements: []
    python: null
  graph:
    graph: network
    fused: false
    release: null
    repo: null
    ref: null
    tree: null
    model: {}
    env: {}
    threads: null
    requirements: []
    python: null
  graph_full:
    graph: full
    fused: false
    release: null
    repo: null
    ref: null
    tree: null
    model: {}
    env: {}
    threads: null
    requirements: []
    python: null
  graph_fused:
    graph: full
    fused: true
    release: null
    repo: null
    ref: null
    tree: null
    model: {}
    env: {}
    threads: null
    requirements: []
    python: null
allow_same_code: false
pass_same_code: false
replicates: 1
model:
  name: kumo
  size: small
  inference: fitted_recipe
  weights: seeded
  revision: null
  seed: 0
  engine: harness.models.kumo.engine.KumoEngine
  package: null
  params: {}
  num_estimators: 8
  estimator_batch_size: null
  precision: null
  attention: auto
models: null
check_ways: false
threads: null
gpus: null
cpu_workers: 1
launcher: local
slurm:
  partition: null
  gpus_per_task: 1
  cpus_per_task: 8
  mem_gb: 64
  timeout_min: 240
  max_parallel: 64
  sbatch: {}
pool: null
steps: null
references: false
gates:
  tolerance: 0.0
  relative_tolerance: 0.0
  max_error_increase: null
  max_slowdown: null
  max_fit_slowdown: null
  max_memory_increase: null
  noise_margin: 0.05
  resolution: 0.02
limits:
  split_s: 1800.0
  start_s: 900.0
  replicates_s: 600.0
  download_stall_s: 20.0
  download_attempts: 3
out: results/tabarena-shapes
cache_dir: null
dry_run: false
