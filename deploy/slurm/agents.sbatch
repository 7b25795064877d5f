#!/bin/bash
# Runs a trainbench agent on each node of a job, and a coordinator that serves all jobs of the home
# or stands by. trainbench fills in the settings; with its programs on PATH this also works as it is:
#   sbatch --partition=gpu --nodes=2 --gres=gpu:4 --cpus-per-task=32 --mem=200G agents.sbatch
#SBATCH --job-name=trainbench
#SBATCH --ntasks-per-node=1
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
# Settings
#SBATCH --time=1:00:00
#SBATCH --cpus-per-task=2
#SBATCH --mem=3G
programs=$(dirname "$(command -v trainbench-agent)")
modules=()
coordinator_options=()
agent_options=("$@")
idle_seconds=600
for_one_campaign=false
# End of the settings

if ((${#modules[@]})); then
  # shellcheck disable=SC1091
  type module &>/dev/null || source /etc/profile
  module load "${modules[@]}" || exit
fi
if [[ ! -x $programs/trainbench-agent ]]; then
  echo "$programs/trainbench-agent is not on $SLURMD_NODENAME; install it on a shared filesystem" >&2
  exit 1
fi

# From here on, this job's own cluster is meant.
unset SLURM_CLUSTERS
about_job() {
  for _ in 1 2 3; do
    SLURM_TIME_FORMAT=%s squeue --noheader --states=all --jobs="$SLURM_JOB_ID" --Format="$1" | grep . && return
    sleep 0.5
  done
}
# Inside srun, Slurm's own variable may list all the partitions that were asked for.
export TRAINBENCH_JOB_PARTITION=$SLURM_JOB_PARTITION TRAINBENCH_JOB_END TRAINBENCH_JOB_SHARING
read -r TRAINBENCH_JOB_END TRAINBENCH_JOB_SHARING < <(about_job EndTime,OverSubscribe)
# srun sets it if the job has GPUs. Otherwise it would be the submitting shell's.
unset CUDA_VISIBLE_DEVICES

# A campaign's job needs all its nodes, so it ends soon after losing one. A pool goes on.
step=(--export=ALL --ntasks-per-node=1 --no-kill --kill-on-bad-exit=0 --wait=0)
if $for_one_campaign; then step+=(--wait=60); fi
[[ -z $SLURM_CPUS_PER_TASK ]] || step+=(--cpus-per-task="$SLURM_CPUS_PER_TASK")

# Slurm signals the agents itself. A TERM passed on to srun would kill them without a word.
terminated=false
trap 'terminated=true' TERM
srun "${step[@]}" "$programs/trainbench-agent" --idle-exit "$idle_seconds" "${agent_options[@]}" &
agents=$!
agents_run() { kill -0 "$agents" 2>/dev/null; }
# A coordinator also ends when another has taken over during a suspension, so only quick deaths count.
for ((deaths = 0; ; deaths += SECONDS < 10)); do
  ((deaths < 3)) || exit 1
  SECONDS=0
  "$programs/trainbench-coordinator" --standby "${coordinator_options[@]}" &
  coordinator=$!
  wait -n
  status=$?
  if $terminated || ! agents_run; then break; fi
done

trap '' TERM # It comes several times, and must not hit the commands below.
# A job that was only suspended to make room also has a time of preemption.
was_preempted() {
  [[ $preempted_at == [1-9]* ]] && (($(date +%s) - preempted_at < 120)) || return
  [[ ! $(SLURM_TIME_FORMAT=%s scontrol show job "$SLURM_JOB_ID") =~ SuspendTime=([0-9]+) ]] ||
    ((BASH_REMATCH[1] < preempted_at))
}
# Slurm starts a preempted job again only in some modes, and never one that has reached its time limit.
read -r preempted_at reason < <(about_job PreemptTime,Reason)
if was_preempted; then
  echo "job $SLURM_JOB_ID was preempted, and is queued again"
  scontrol requeue "$SLURM_JOB_ID"
elif $for_one_campaign && ((${SLURM_RESTART_COUNT:-0} < 2)) && [[ $reason == TimeLimit ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
while agents_run; do wait "$agents"; done
kill "$coordinator" 2>/dev/null
wait
exit "$status"
