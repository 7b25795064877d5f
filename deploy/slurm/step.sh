#!/bin/bash
# Runs a trainbench agent on each node of a job that the user holds, as one step. The first node also runs a
# coordinator, which serves or stands by. trainbench fills in the settings, and starts this where the command was given.
# Settings
srun_options=(--ntasks="$SLURM_JOB_NUM_NODES")
programs=$(dirname "$(command -v trainbench-agent)")
coordinator_options=()
agent_options=()
idle_seconds=15
# End of the settings

if [[ $1 != task ]]; then
  # srun sets it if the job has GPUs. Otherwise it would be the calling shell's.
  unset CUDA_VISIBLE_DEVICES
  # One task on each node gets all that the job has there, however the job's own tasks are laid out.
  srun "${srun_options[@]}" --job-name=trainbench --ntasks-per-node=1 --overlap --cpu-bind=none \
    --export=ALL --kill-on-bad-exit=0 --wait=60 bash "$0" task
  # The new name tells trainbench that no more agents will come.
  exec mv "$0" "${0%.sh}.ended"
fi

unset SLURM_CLUSTERS
export SLURM_CPUS_PER_TASK=$SLURM_CPUS_ON_NODE
agent=("$programs/trainbench-agent" --idle-exit "$idle_seconds" "${agent_options[@]}")
((SLURM_NODEID == 0)) || exec "${agent[@]}"

terminated=false
trap 'terminated=true' TERM # Slurm signals both programs itself.
"${agent[@]}" &
own_agent=$!
# A coordinator also ends when another has taken over during a suspension, so only quick deaths count.
for ((deaths = 0; deaths < 3; deaths += SECONDS < 10)); do
  SECONDS=0
  "$programs/trainbench-coordinator" --standby "${coordinator_options[@]}" &
  coordinator=$!
  wait -n
  if $terminated || ! kill -0 "$own_agent" 2>/dev/null; then break; fi
done
trap '' TERM
# Without a coordinator, the other agents would not notice that they are idle.
((SLURM_STEP_NUM_NODES == 1)) || scancel --quiet --signal=URG "$SLURM_JOB_ID.$SLURM_STEP_ID"
kill "$coordinator" "$own_agent" 2>/dev/null
wait
