#!/usr/bin/env bash
# Runs `shardwright ARGS` on a Flink of its own, on loopback, and stops Flink afterwards.
# Needs a JDK and Maven. FLINK_LOG names a file in which to keep the log of Flink and its workers.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
parts=$root/scripts/flink
classpath=$root/.cache/flink/$(cat "$parts/pom.xml" "$parts/LoopbackJobServer.java" | cksum | cut -d' ' -f1)

fail() {
  echo "flink.sh: $2" >&2
  exit "$1"
}

fetch_jars() {
  echo "Fetching Flink and Beam's job server with Maven (once)." >&2
  mvn --batch-mode --quiet --file "$parts/pom.xml" dependency:copy-dependencies \
    -DoutputDirectory="$classpath" >&2 || fail 1 "Maven could not fetch the jars; its message is above."
  javac -proc:none -cp "$classpath/*" -d "$classpath" "$parts/LoopbackJobServer.java" >&2 || fail 1 "javac failed."
  touch "$classpath/complete"
}

start_flink() {
  # Workers run the python3 that stands beside the command. The -XX flags suit a JVM that lives briefly.
  coproc flink {
    PATH=$python_folder:$PATH exec java -cp "$classpath:$classpath/*" -Djava.io.tmpdir="$scratch" \
      -XX:TieredStopAtLevel=1 -XX:+UseSerialGC \
      --add-opens=java.base/java.{lang,util}=ALL-UNNAMED LoopbackJobServer \
      --flink-master='[local]' --flink-conf-dir="$parts" --artifacts-dir="$scratch/artifacts" \
      --job-host=127.0.0.1 --job-port=0 --artifact-port=0 --expansion-port=-1 2>"$log"
  }
  flink_pid=$!
  read -r endpoint <&"${flink[0]}" || fail 1 "Flink did not start: $(tail -n 20 "$log")"
}

stop_flink() {
  trap '' INT TERM HUP
  if [[ ${flink_pid-} ]]; then
    kill -KILL -- "-$flink_pid" || true # its process group, so the workers too
    wait "$flink_pid" || true
  fi 2>/dev/null
  rm -rf "$scratch"
}

# interrupt SIGNAL EXIT_CODE: the command gets to cancel its job before Flink goes.
interrupt() {
  if [[ ${command_pid-} ]]; then
    kill -s "$1" "$command_pid" || true
    wait "$command_pid" || true
  fi 2>/dev/null
  exit "$2"
}

(($#)) || fail 2 "give shardwright's arguments, as in: scripts/flink.sh convert SOURCE OUTPUT"
own_args=()
while (($#)) && [[ $1 != -- ]]; do
  [[ $1 != --no-wait ]] || fail 2 "this Flink stops when the command ends, so --no-wait would lose the job."
  own_args+=("$1")
  shift
done
beam_args=("${@:2}")

for tool in java javac mvn; do
  command -v "$tool" >/dev/null || fail 2 "$tool is not on PATH. Install a JDK (17) and Maven."
done
if shardwright=$(command -v shardwright); then
  python_folder=$(dirname "$(realpath "$shardwright")")
else
  shardwright=$root/scripts/run.sh
  python_folder=$root/.venv/bin
fi
[[ -e $classpath/complete ]] || fetch_jars

scratch=$(mktemp -d)
export TMPDIR=$scratch # Beam leaves its temporary files behind
log=${FLINK_LOG:-$scratch/flink.log}
trap stop_flink EXIT
trap 'interrupt INT 130' INT
trap 'interrupt TERM 143' TERM
trap 'interrupt TERM 129' HUP

set -m # each child gets a process group, and does not ignore Ctrl-C
start_flink
"$shardwright" "${own_args[@]}" -- --runner=FlinkRunner --job_endpoint="$endpoint" --parallelism=2 \
  --environment_type=PROCESS --environment_option=process_command="$parts/worker.py" \
  --sdk_worker_parallelism=2 --environment_cache_millis=2000 \
  --experiments=disable_logging_submission_environment "${beam_args[@]}" &
command_pid=$!
set +m
wait "$command_pid"
