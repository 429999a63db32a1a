suite:
  name: files
  label: reconstructed
  default_weights: pretrained
  manifest: .data/tables/manifest.csv
  table: null
  target: null
  problem_type: null
  repeats: null
  seed: 0
  decimal: null
  date_order: null
  encoding: null
  tasks: null
  server: https://www.openml.org/api/v1/xml
datasets: null
max_splits: null
baseline: eager
candidates:
- graph
- graph_full
variants:
  eager:
    graph: none
    release: null
    repo: null
    ref: null
    tree: null
    model: {}
    env: {}
    threads: null
  graph:
    graph: network
    release: null
    repo: null
    ref: null
    tree: null
    model: {}
    env: {}
    threads: null
  graph_full:
    graph: full
    release: null
    repo: null
    ref: null
    tree: null
    model: {}
    env: {}
    threads: null
allow_same_code: false
pass_same_code: false
replicates: 1
model:
  name: kumo
  size: small
  num_estimators: 8
  estimator_batch_size: null
  weights: seeded
  revision: null
  seed: 0
  inference: fitted_recipe
  precision: null
  attention: auto
  engine: harness.models.kumo.engine.KumoEngine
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
out: results/real-tables
cache_dir: null
dry_run: false
