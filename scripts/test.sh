#!/usr/bin/env bash
# Installs the pinned tools and runs the tests. ARGS go to pytest: `-m "not slow"` keeps the quick ones.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
install_everything

cd "$root"
# The tests start hundreds of processes, and each would compile what it imports anew.
unset PYTHONDONTWRITEBYTECODE
"$venv/bin/python" -m compileall -q shardwright beam_pipelines transforms_lib
# One process more than there are cores, since many tests wait for a server or a retry.
# In their own order, the long tests of clusters start first.
PATH=$venv/bin:$PATH exec python -m pytest --numprocesses $(($(getconf _NPROCESSORS_ONLN) + 1)) --maxprocesses 4 \
  --dist loadfile --no-loadscope-reorder "$@"
