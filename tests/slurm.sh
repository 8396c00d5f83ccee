#!/usr/bin/env bash
# A sweep on a real one-node Slurm, compared with the same sweep run locally. One job is requeued midway.
# Run it as root, after `make test` and `apt-get install slurm-wlm munge iproute2`. Everything stays in a
# temporary folder and in private namespaces, so no other host can reach the cluster, nor it them.
set -euo pipefail
if [ -z "${PRIVATE:-}" ]; then
    PRIVATE=1 exec unshare --net --uts --pid --fork --mount-proc --kill-child bash "$0"
fi
python=$(cd "$(dirname "$0")/.." && pwd)/.venv/bin/python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
cd "$work"
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # Slurm's look-ups fail on a machine with 127.0.0.1 alone.

mungekey --create --keyfile munge.key
munged --force --key-file "$work/munge.key" --socket "$work/munge.socket" --pid-file "$work/munge.pid" \
    --log-file "$work/munge.log" --seed-file "$work/munge.seed"
export SLURM_CONF=$work/slurm.conf
cat > "$SLURM_CONF" <<CONF
ClusterName=torchlin
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$work/munge.socket,cred_expire=10
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/controller.pid
SlurmdPidFile=$work/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost CPUs=2 RealMemory=16000
PartitionName=main Nodes=localhost Default=YES State=UP
CONF
mkdir state spool
slurmctld
slurmd

sweep=(-m algo.steps=30000,100,-1 n=32 trials=2)
"$python" -m torchlin "${sweep[@]}" hydra/launcher=slurm hydra.launcher.cpus_per_task=1 out=slurm &
for _ in $(seq 600); do [ -e slurm/0/checkpoint.pt ] && break || sleep 0.2; done
scancel --signal=USR2 1_0 # What Slurm sends ahead of a time limit.
wait $! && { echo "A sweep with a failed job must exit non-zero."; exit 1; }
grep -rh "has been requeued\|Requeued job" slurm/.submitit
"$python" -m torchlin "${sweep[@]}" out=local > /dev/null 2>&1 || true

"$python" - <<PYTHON
import numpy as np
import torchlin

assert torchlin.load("slurm").results["status"].tolist() == ["finished", "finished", "failed"]
for job in "01":
    slurm, local = (torchlin.load(f"{folder}/{job}") for folder in ("slurm", "local"))
    np.testing.assert_allclose(slurm.trials["risk"], local.trials["risk"], rtol=1e-12)
    assert slurm.summary["threads"] == 1
print("Slurm's results equal the local ones.")
PYTHON
