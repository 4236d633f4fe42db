#!/usr/bin/env bash
# Installs shardwright and runs `shardwright ARGS`. With no ARGS, draws a small dataset and converts it.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
install_base

shardwright=$venv/bin/shardwright
(($# == 0)) || exec "$shardwright" "$@"

"$shardwright" sample "$root/out/sample"
"$shardwright" convert "$root/out/sample" "$root/out/shards" --resize letterbox --size 256 --masks --overwrite
echo "The result is in $root/out/shards. To look at it:"
printf '  %q inspect %q --html shards.html\n' "$0" "$root/out/shards"
