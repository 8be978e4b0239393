#!/usr/bin/env bash
# Runs the tests that compare graphkey with the plain runtime, on every release that it claims.
#
#     scripts/versions.sh [--slow] [REQUIREMENT...]     such as 'torch==2.12.*'; all by default
#
# Each release takes `graphkey selftest` and the quick tests. `--slow` adds the slow ones.
# Needs uv, which fetches Python 3.11 and 3.12 if they are missing, and about 10 GB of disk.
set -uo pipefail
cd "$(dirname "$0")/.."
export CI=true ORT_DISABLE_TELEMETRY=1
unset PYTHONDONTWRITEBYTECODE
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

claimed=(torch==2.{11..16}.\* jax==0.{9..12}.\* triton==3.{6..9}.\* numba==0.{63..68}.\* onnxruntime==1.{24..32}.\*)
slow=
[[ ${1:-} == --slow ]] && slow=$1 && shift
(($#)) && claimed=("$@")
compared='cannot_tell or second_start or own_keys or stale_start or bound_to_its_own or ranks_build or test_inductor or late_switch'

check() {
  "$work/env/bin/python" -m compileall -q src &&
    "$work/env/bin/graphkey" selftest --backend "$1" | tee "$work/selftest" &&
    ! grep -q '^skipped:' "$work/selftest" &&
    "$work/env/bin/pytest" -q $slow -n auto --dist=worksteal "${@:2}"
}

status=0
for wanted in "${claimed[@]}"; do
  name=${wanted%%=*}
  case $name in
    torch) tests=(tests/runtimes/{torch,extension/test_torch.py,triton/test_inductor.py} -k "$compared") ;;
    # Which of onnxruntime's own test models it can save differs between its releases.
    onnxruntime) tests=(tests/runtimes/onnxruntime/test_session.py tests/cli/test_run.py -k 'not shared_model') ;;
    numba) tests=(tests/runtimes/numba -k 'not test_numbas_own') ;;
    *) tests=("tests/runtimes/$name") ;;
  esac
  python=$([ "$name" = jax ] && echo 3.12 || echo 3.11)
  if ! uv venv -q --clear --python "$python" "$work/env" || ! uv pip install -q --python "$work/env" -e '.[models,remote]' "$wanted" 'ml-dtypes!=0.7.0' onnxruntime ninja pytest pytest-xdist hypothesis; then
    echo "$wanted: FAILED, as it cannot be installed"
    status=1
  elif check "$name" "${tests[@]}" >"$work/log" 2>&1; then
    echo "$wanted: $(grep -E '[0-9]+ passed' "$work/log")"
  else
    echo "$wanted: FAILED" && grep -E '^(FAILED|ERROR|failed:|skipped:|E +\w+Error)' "$work/log" | cut -c 1-300
    status=1
  fi
done
exit "$status"
