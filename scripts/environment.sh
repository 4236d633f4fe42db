# Sourced by the other scripts. `install NAME PIP_ARGUMENTS...` brings .venv up to date, once for each change.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv

install() {
  local stamp=$venv/.installed-$1 wanted python=${PYTHON:-python3}
  shift
  wanted="$root $(cat "$root/pyproject.toml" "$root/requirements.txt" | cksum)"
  [[ ! -f $stamp || $(<"$stamp") != "$wanted" ]] || return 0
  if [[ ! -x $venv/bin/pip ]]; then
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
      echo "shardwright needs Python 3.11 or later. Name one with PYTHON=..." >&2
      exit 2
    }
    "$python" -m venv "$venv"
  fi
  echo "Installing into $venv (once)." >&2
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2
  echo "$wanted" >"$stamp"
}

install_base() {
  install base --editable "$root" --constraint "$root/requirements.txt"
}

# The pins are complete, and the Model Garden would bring in far more than its one decoder needs.
install_everything() {
  install everything --no-deps --editable "$root" --requirement "$root/requirements.txt"
}
