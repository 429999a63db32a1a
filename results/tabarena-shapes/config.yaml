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
- Amazon_employee_access
- anneal
- Another-Dataset-on-used-Fiat-500
- Bank_Customer_Churn
- blood-transfusion-service-center
- churn
- coil2000_insurance_policies
- concrete_compressive_strength
- credit-g
- credit_card_clients_default
- customer_satisfaction_in_airline
- diabetes
- E-CommereShippingData
- Fitness_Club
- healthcare_insurance_expenses
- heloc
- houses
- HR_Analytics_Job_Change_of_Data_Scientists
- in_vehicle_coupon_recommendation
- Is-this-a-good-customer
- Marketing_Campaign
- maternal_health_risk
- miami_housing
- NATICUSdroid
- online_shoppers_intention
- polish_companies_bankruptcy
- QSAR_fish_toxicity
- seismic-bumps
- splice
- students_dropout_and_academic_success
- taiwanese_bankruptcy_prediction
- website_phishing
- wine_quality
- jm1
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
  noise_margin: 0.02
limits:
  split_s: 1800.0
  start_s: 900.0
  download_stall_s: 20.0
  download_attempts: 2
out: results/part-b
cache_dir: null
dry_run: false
