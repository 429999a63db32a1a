suite:
  name: shapes
  label: synthetic
  default_weights: pretrained
  manifest: null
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
datasets:
- airfoil_self_noise
- Another-Dataset-on-used-Fiat-500
- APSFailure
- bank-marketing
- Bioresponse
- blood-transfusion-service-center
- concrete_compressive_strength
- customer_satisfaction_in_airline
- diabetes
- Diabetes130US
- diamonds
- Fitness_Club
- Food_Delivery_Time
- GiveMeSomeCredit
- hazelnut-spread-contaminant-detection
- healthcare_insurance_expenses
- hiva_agnostic
- kddcup09_appetency
- maternal_health_risk
- MIC
- physiochemical_protein
- qsar-biodeg
- QSAR-TID-11
- QSAR_fish_toxicity
- SDSS17
- superconductivity
- website_phishing
max_splits: null
baseline: eager
candidates:
- graph_full
variants:
  eager:
    graph: none
    release: null
    repo: null
    ref: null
    tree: null
  graph:
    graph: network
    release: null
    repo: null
    ref: null
    tree: null
  graph_full:
    graph: full
    release: null
    repo: null
    ref: null
    tree: null
allow_same_code: false
model:
  size: small
  num_estimators: 8
  estimator_batch_size: null
  weights: seeded
  seed: 0
  engine: harness.engines.kumo.KumoEngine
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
  max_slowdown: null
  noise_margin: 0.05
limits:
  split_s: 1800.0
  start_s: 900.0
  download_stall_s: 20.0
  download_attempts: 2
out: results/part-d
cache_dir: null
dry_run: false
