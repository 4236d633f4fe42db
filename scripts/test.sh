#!/usr/bin/env bash
# Installs the pinned tools and runs the tests. ARGS go to pytest: `-m "not slow"` keeps the quick ones.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
install_everything

cd "$root"
PATH=$venv/bin:$PATH exec python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
