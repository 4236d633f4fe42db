# Sourced by the other scripts. Each install_* brings .venv up to date, once for each change of the pins.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv

once() {
  local stamp=$venv/.done-$1 wanted python=${PYTHON:-python3}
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
  (cd "$root" && "$1") >&2
  echo "$wanted" >"$stamp"
}

pip_install() {
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --constraint requirements.txt "$@"
}

base() {
  pip_install --editable .
}

# By uv, since this is gigabytes. The pins are complete, and the Model Garden would bring far more than we need.
everything() {
  pip_install uv
  "$venv/bin/uv" pip install --quiet --python "$venv" --compile-bytecode --no-deps -r requirements.txt --editable .
}

install_base() { once base; }
install_everything() { once everything; }
