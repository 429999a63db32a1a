#!/usr/bin/env bash
# Tries launcher=slurm on a private one-node Slurm with no GPU: runs two demo tables, pre-empts
# the first job while it runs, and checks that the run still finishes whole.
# Needs root, Debian's slurm-wlm and munge, and `make install`.
set -euo pipefail
cd "$(dirname "$0")/.."
harness=${HARNESS:-.venv/bin/harness}
work=$(mktemp -d)
node=$(hostname -s)
chmod 755 "$work"
export SLURM_CONF=$work/slurm.conf HARNESS_CACHE=$work/cache
trap 'kill $(jobs -p) 2>/dev/null; echo "Logs and the run are in $work"' EXIT

cat >"$SLURM_CONF" <<EOF
ClusterName=trial
SlurmctldHost=$node(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$work/munge.socket,cred_expire=20
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=5
NodeName=$node NodeAddr=127.0.0.1 CPUs=2 RealMemory=8192
PartitionName=normal Nodes=$node Default=YES PriorityTier=1
PartitionName=urgent Nodes=$node PriorityTier=2
EOF

await() {
  for _ in $(seq 240); do eval "$1" && return; sleep 0.5; done
  echo "error: gave up waiting for: $1" >&2
  exit 1
}

mkdir "$work/state" "$work/spool"
mungekey --create --keyfile "$work/munge.key"
munged --foreground --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
  --pid-file "$work/munge.pid" --seed-file "$work/munge.seed" 2>"$work/munged.log" &
await "test -S $work/munge.socket"
slurmctld -D >"$work/slurmctld.log" 2>&1 &
slurmd -D -N "$node" >"$work/slurmd.log" 2>&1 &
await "sinfo -h -o %T 2>/dev/null | grep -qx idle"

"$harness" run suite=demo 'datasets=[iris,wine]' 'candidates=[graph]' model.weights=seeded \
  model.num_estimators=2 launcher=slurm slurm.gpus_per_task=0 slurm.cpus_per_task=1 \
  slurm.mem_gb=2 "out=$work/run" &
run=$!

await "grep -qs 'Time for' $work/run/logs/*.log"
sbatch --partition urgent --cpus-per-task 2 --output /dev/null --wrap "sleep 3"
await "grep -q 'preempted JobId' $work/slurmctld.log"
wait "$run"
echo "A job was pre-empted, and the run finished whole."
