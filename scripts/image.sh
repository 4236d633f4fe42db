#!/usr/bin/env bash
# Builds a target of deploy/Dockerfile for the Python and the Beam that `python` has, as the workers must have the same.
# Usage: scripts/image.sh worker|gpu|launcher TAG [options of docker build]
set -euo pipefail

target=${1:?Give a target: worker, gpu or launcher.} tag=${2:?Give a tag for the image.}
python_version=$(python -c 'import sys; print("%d.%d" % sys.version_info[:2])')
beam_version=$(python -c 'from importlib.metadata import version; print(version("apache-beam"))')
root=$(dirname "$0")/..
exec docker build -f "$root/deploy/Dockerfile" --target "$target" -t "$tag" \
  --build-arg "PYTHON_VERSION=$python_version" --build-arg "BEAM_VERSION=$beam_version" "${@:3}" "$root"
