# shellcheck shell=bash
# How many compilers to run at once. Sourced by ./tasks.

# The files that limit the memory of our cgroup and its ancestors, of version 1 or 2.
memory_limit_files() {
  local controllers group system=${TRAINBENCH_SYSTEM_ROOT-}
  while IFS=: read -r _ controllers group; do
    while :; do
      case $controllers in
        '') echo "$system/sys/fs/cgroup$group/memory.max" ;;
        memory) echo "$system/sys/fs/cgroup/memory$group/memory.limit_in_bytes" ;;
      esac
      [[ $group == /* ]] || break
      group=${group%/*}
    done
  done <"$system/proc/self/cgroup"
}

# Login nodes cap each user's memory far below the machine's, some by means that we cannot see.
compilers() {
  local kib file bytes count most=16 kib_for_each=$((1536 * 1024))
  kib=$(awk '/^MemAvailable:/ { print $2 }' "${TRAINBENCH_SYSTEM_ROOT-}/proc/meminfo")
  while read -r file; do
    if [[ -r $file ]] && read -r bytes <"$file" && [[ $bytes != max ]] && ((bytes / 1024 < kib)); then
      kib=$((bytes / 1024))
    fi
  done < <(memory_limit_files)
  count=$(nproc)
  ((count <= most)) || count=$most
  ((count * kib_for_each <= kib)) || count=$((kib / kib_for_each))
  echo $((count > 1 ? count : 1))
}
