#!/usr/bin/env bash
# Rewrites requirements.txt from pyproject.toml. ARGS go to `uv pip compile`, such as --upgrade.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

cd "$root"
# tidecv asks for opencv-python, which would overwrite the headless build's files.
"$venv/bin/uv" pip compile pyproject.toml --extra all --group dev --universal --python-version 3.11 \
  --no-emit-package opencv-python --quiet --no-header --no-annotate --output-file requirements.txt "$@"
printf "%s\n" datumaro==1.13.12 tf-models-official==2.20.0 >>requirements.txt # without their dependencies: see environment.sh
