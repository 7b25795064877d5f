# shellcheck shell=bash
# Compiles a precompiled header, and writes a checksum of its sources beside it. The file itself
# differs in every checkout, so ccache would otherwise share nothing that uses it.
set -euo pipefail
"$@"
for word; do
  if [[ $word == *.gch.d ]]; then
    sed 's/^[^ ]*://; s/\\$//' "$word" | xargs cat | sha256sum >"${word%.d}.sum"
  fi
done
