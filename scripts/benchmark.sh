#!/usr/bin/env bash
# Sets up the peers, grows the real samples and races them. See --help, and docs/performance.md.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
install_everything

cd "$root"
exec "$venv/bin/python" -m scripts.benchmark "$@"
