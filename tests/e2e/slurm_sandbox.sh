#!/usr/bin/env bash
# A real, private Slurm cluster on loopback for tests (Debian: slurmctld slurmd slurm-client munge procps).
# Each node offers 2 CPUs and 4 GiB. Slurm books them but enforces nothing, and there is no sacct.
#   partition cpu (default)  n1, n2      partition urgent  the same nodes; its jobs preempt
#   partition gpu            g1          partition mixed   g1 (2 fake a100) and g2 (2 fake v100)
# Each LINE is one of slurm.conf, and replaces the setting of that name. Lines for nodes (at most
# four, with up to two GPUs each) or for partitions replace all of the usual ones.
# A requeued job waits two minutes unless told: run DIR scontrol update JobId=N StartTime=now
# Time limits and --signal are checked every 30 s; KILL follows TERM after about 5 s.
set -euo pipefail
die() { echo "slurm-sandbox: $*" >&2; exit 1; }
usage() { echo "usage: ${0##*/} start DIR [LINE...] | run DIR CMD... | stop DIR" >&2; exit 2; }
(($# >= 2)) || usage
verb=$1 dir=$(realpath -m -- "$2")
shift 2
# Settings inherited from a surrounding real cluster must not leak in.
unset "${!SLURM@}" "${!SBATCH_@}" "${!SRUN_@}" "${!SALLOC_@}" "${!SCANCEL_@}" "${!SQUEUE_@}" "${!SINFO_@}"
export SLURM_CONF=$dir/slurm.conf PATH=$PATH:/usr/sbin
mapfile -t nodes < <(sed -n 's/^NodeName=\([^ ]*\).*/\1/p' "$SLURM_CONF" 2>/dev/null)

# A process is named by pid and start time, so a recycled pid is never signalled.
born() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }'; }
alive() { local pid at; [[ -s $dir/$1.id ]] && read -r pid at <"$dir/$1.id" && [[ -n $at && $(born "$pid") == "$at" ]]; }
gone() { ! alive "$1"; }
await() { local end=$((SECONDS + $1)); until "${@:2}"; do ((SECONDS < end)) || return 1; sleep 0.05; done; }
launch() {
  setsid env --chdir="$dir/spool" --default-signal "${@:2}" </dev/null >"$dir/log/$1.log" 2>&1 &
  echo "$! $(born $!)" >"$dir/$1.id"
}
send() { if alive "$2"; then kill "-$1" "$(cut -d' ' -f1 "$dir/$2.id")" 2>/dev/null || true; fi; }
halt() {
  send TERM "$1"
  send CONT "$1"
  await 3 gone "$1" || send KILL "$1"
  await 3 gone "$1" && rm -f "$dir/$1.id"
}
idle() { [[ $(timeout 2 sinfo -h -N -o %t 2>/dev/null | sort -u) == idle ]]; }
no_jobs() { [[ -z $(timeout 2 squeue -h -o %i 2>/dev/null) ]]; }

# Kill a process and everything below it.
fell() {
  local child
  kill -STOP "$1" 2>/dev/null || return 0
  for child in $(pgrep -P "$1"); do fell "$child"; done
  kill -KILL "$1" 2>/dev/null || true
}

stop() {
  local name pid
  [[ -e $dir/.slurm-sandbox ]] || return 0
  if alive slurmctld && timeout 5 scancel --quiet --user="$(id -un)"; then await 10 no_jobs || true; fi
  for name in "${nodes[@]}" slurmctld munged; do halt "$name" || die "$name did not stop"; done
  # Job steps outlive a daemon that a test killed; ours are those that sit in our spool directory.
  for pid in $(pgrep -x slurmstepd); do
    if [[ /proc/$pid/cwd -ef $dir/spool ]]; then fell "$pid"; fi
  done
}

# Writes slurm.conf and gres.conf for the caller's addr and port.
configure() {
  local line given=() all=()
  for line; do given+=("${line%%=*}"); done
  for line in ClusterName=sandbox "SlurmctldHost=${HOSTNAME%%.*}($addr)" "SlurmctldPort=$port" \
    CommunicationParameters=NoCtldInAddrAny,NoInAddrAny "SlurmUser=$(id -un)" "SlurmdUser=$(id -un)" \
    AuthType=auth/munge CredType=cred/munge "AuthInfo=socket=$dir/munge.sock" \
    "StateSaveLocation=$dir/state" "SlurmdSpoolDir=$dir/spool/%n" "PlugStackConfig=$dir/plugstack.conf" \
    "SlurmctldPidFile=$dir/state/slurmctld.pid" "SlurmdPidFile=$dir/spool/%n.pid" \
    ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none MailProg=/bin/true \
    SelectType=select/cons_tres SelectTypeParameters=CR_CPU_Memory DefMemPerCPU=1024 GresTypes=gpu \
    SlurmdParameters=config_overrides SchedulerParameters=batch_sched_delay=0,sched_interval=1 \
    PreemptType=preempt/partition_prio PreemptMode=REQUEUE KillWait=3 ReturnToService=2 \
    NodeName=n1 NodeName=n2 "NodeName=g1 Gres=gpu:a100:2" "NodeName=g2 Gres=gpu:v100:2" \
    "PartitionName=cpu Nodes=n1,n2 Default=YES MaxTime=2:00:00" "PartitionName=urgent Nodes=n1,n2 PriorityTier=2" \
    "PartitionName=gpu Nodes=g1" "PartitionName=mixed Nodes=g1,g2"; do
    [[ " ${given[*]} " == *" ${line%%=*} "* ]] || all+=("$line")
  done
  nodes=()
  : >"$dir/gres.conf"
  for line in "${all[@]}" "$@"; do
    if [[ $line =~ ^NodeName=([^ ]+) ]]; then
      nodes+=("${BASH_REMATCH[1]}")
      mkdir "$dir/spool/${nodes[-1]}"
      line+=" Port=$((port + ${#nodes[@]})) NodeAddr=$addr NodeHostname=${HOSTNAME%%.*}"
      [[ $line == *" CPUs="* ]] || line+=" CPUs=2"
      [[ $line == *" RealMemory="* ]] || line+=" RealMemory=4096"
      if [[ $line =~ Gres=gpu:(([^: ]+):)?([12]) ]]; then
        echo "NodeName=${nodes[-1]} Name=gpu ${BASH_REMATCH[2]:+Type=${BASH_REMATCH[2]}}" \
          "File=$dir/gpu/gpu[0-$((BASH_REMATCH[3] - 1))]" >>"$dir/gres.conf"
      fi
    fi
    echo "$line"
  done >"$SLURM_CONF"
}

start() {
  local name addr port
  for name in munged slurmctld slurmd sinfo pgrep; do command -v $name >/dev/null || die "$name is not installed"; done
  [[ $dir =~ ^[[:alnum:]/._-]{2,70}$ ]] || die "DIR must be a plain path of at most 70 characters (it holds sockets)"
  [[ -e $dir/.slurm-sandbox || -z $(ls -A "$dir" 2>/dev/null) ]] || die "$dir is neither empty nor a sandbox"
  for name in "${nodes[@]}" slurmctld munged; do gone "$name" || die "already running in $dir; stop it first"; done
  # Slurm binds either every interface or the address of the host name, so that has to be loopback.
  # In a namespace with only 127.0.0.1 no name resolves: ip address add 127.0.0.2/8 dev lo
  addr=$(getent ahostsv4 "$HOSTNAME" | awk 'NR == 1 { print $1 }') || true
  [[ $addr == 127.* ]] || die "$HOSTNAME is not a loopback name; use 'unshare --uts' and 'hostname localhost'"
  rm -rf "${dir:?}"/{state,spool,log,gpu,munge.*}
  mkdir -p "$dir"/{state,spool,log,gpu}
  touch "$dir/.slurm-sandbox"
  # Slurm sets CUDA_VISIBLE_DEVICES only for real character devices.
  ln -s /dev/null "$dir/gpu/gpu0"
  ln -s /dev/zero "$dir/gpu/gpu1"
  (umask 077 && head -c 128 /dev/urandom >"$dir/munge.key")
  # Five unused ports below the ephemeral range.
  while port=$((20000 + RANDOM % 2400 * 5)); do
    grep -qsE ":($(seq $port $((port + 4)) | xargs printf '%04X|')-) " /proc/net/tcp{,6} || break
  done
  configure "$@"
  echo CgroupPlugin=cgroup/v1 >"$dir/cgroup.conf" # never used, but the v2 plugin would call systemd
  trap 'tail -n 5 "$dir"/log/*.log >&2; stop' EXIT
  launch munged munged --foreground --force --origin="$addr" --socket="$dir/munge.sock" \
    --key-file="$dir/munge.key" --pid-file="$dir/munge.pid" --seed-file="$dir/munge.seed"
  await 10 test -S "$dir/munge.sock" || die "munged did not start"
  launch slurmctld slurmctld -D -c
  await 10 grep -qs ":$(printf %04X $port) 00000000:0000 0A" /proc/net/tcp || die "slurmctld did not start"
  for name in "${nodes[@]}"; do launch "$name" slurmd -D -N "$name"; done
  await 30 idle || die "the nodes did not become idle"
  trap - EXIT
  echo "SLURM_CONF=$SLURM_CONF"
}

case $verb in
  start) start "$@" ;;
  stop) stop ;;
  run) (($#)) || usage; alive slurmctld || die "nothing is running in $dir"; exec "$@" ;;
  *) usage ;;
esac
