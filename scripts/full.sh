#!/usr/bin/env bash
# The full tier of tests: every runtime, the slow tests, real models, Numba's own suite and cuda.sh.
# A skip that tests/skips.toml does not list is a failure.
#
#     scripts/full.sh [PYTEST ARGUMENTS]       such as --whole-suites
#     scripts/full.sh --slice=K/N              the README's tests, and part K of N of the rest
#
# Needs Debian with root or with its packages there already, and micromamba, npm and nvcc.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTEST_ADDOPTS="-p no:cacheprovider" CI=true ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1
unset PYTHONDONTWRITEBYTECODE  # the tests start thousands of processes
root=$PWD
work=$(mktemp -d)
trap 'cat "$work/others.log" 2>/dev/null || true; rm -rf "$work"' EXIT

conda() { micromamba create -q -y -c conda-forge -p "$@"; }
install_programs() {
  local packages=(chromium clang g++ graphviz qemu-user squashfs-tools)
  if ! dpkg -s "${packages[@]}" >/dev/null 2>&1 || ! apt-cache show nginx >/dev/null 2>&1; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
  fi
  conda "$work/programs" seaweedfs actionlint
  mkdir "$work/bin" && ln -s "$work"/programs/bin/{weed,actionlint} "$work/bin"
  # Unpacked, because installing it would start a server.
  (cd "$work" && apt-get download -qq nginx 2>/dev/null && dpkg -x nginx_*.deb nginx)
  ln -s "$work/nginx/usr/sbin/nginx" "$work/bin"
}
install_programs &
programs=$!
scripts/install.sh
wait "$programs"
export PATH=$work/bin:$PATH

uv=$root/.venv/bin/uv
install() { "$uv" pip install -q --python "$@"; }
environment() { "$uv" venv -q --python "$root/.venv/bin/python" "$1" && install "$@" 'ml-dtypes!=0.7.0'; }
# A slice leaves out the slow tests of the other environments.
slow=--slow
[[ ${1:-} == --slice=* ]] && slow=
tests_in() { "$work/$1/bin/python" -m pytest -q $slow "--skips=$2" "${@:3}"; }

other_environments() {
  echo "== Triton, apart, because torch acts otherwise when it finds it"
  environment "$work/triton" triton
  .venv/bin/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
    >"$(echo "$work"/triton/lib/*/site-packages)/main.pth"
  tests_in triton none tests/runtimes/triton

  echo "== The OpenVINO provider, as its wheel comes"
  environment "$work/provider" '.[models]' onnxruntime-openvino==1.24.1 pytest hypothesis
  tests_in provider wheel tests/runtimes/onnxruntime/test_providers.py

  echo "== The OpenVINO provider, with the library that it needs to load what it saved"
  conda "$work/frontend" --no-deps libopenvino-ir-frontend=2025.4.1 pugixml=1.15
  cp -L "$work"/frontend/lib/libopenvino_ir_frontend.so.2541 "$work"/provider/lib/*/site-packages/onnxruntime/capi/
  LD_LIBRARY_PATH=$work/frontend/lib tests_in provider none tests/runtimes/onnxruntime/test_providers.py

  echo "== A plug-in provider"
  environment "$work/plugin" '.[onnxruntime]' onnxruntime-qnn==2.7.0 pytest hypothesis
  tests_in plugin none tests/runtimes/onnxruntime/test_plugin_providers.py

  echo "== Node, with the same onnxruntime on both sides"
  environment "$work/for-node" '.[models]' onnxruntime==1.30.0 pytest hypothesis
  npm install --silent --ignore-scripts --prefix "$work/node" onnxruntime-node@1.30.0
  NODE_PATH=$work/node/node_modules tests_in for-node none tests/runtimes/onnxruntime/test_portable.py -k node

  if [[ $slow ]]; then
    echo "== Ray's workers"
    environment "$work/ray" '.[models,numba]' ray pytest hypothesis
    tests_in ray none tests/test_launchers.py -k ray
  fi

  echo "== The lowest versions that pyproject.toml allows"
  environment "$work/lowest" --resolution lowest-direct -r pyproject.toml \
    --extra models --extra onnxruntime --extra openvino --extra iree --extra remote --extra cluster
  install "$work/lowest" . pytest pytest-xdist hypothesis
  tests_in lowest lowest -k 'not shared_model and not s3 and not 2_gb and not bench' \
    tests/models/{identity,formats} tests/tools/test_dedup.py tests/models/pieces/test_partition.py \
    tests/models/backends/test_contract.py tests/models/caching/test_cache.py tests/cli/test_commands.py \
    tests/runtimes/{onnxruntime/test_session.py,openvino} tests/remote/test_{bundle,shared_content}.py \
    tests/test_promises.py

  echo "== Installs outside the checkout"
  "$uv" build -q --wheel -o "$work/dist"
  for source in "file://$(echo "$work"/dist/*.whl)" "git+file://$root"; do
    rm -rf "$work/user"
    environment "$work/user" "graphkey[onnxruntime] @ $source"
    (cd "$work" && user/bin/graphkey --version && user/bin/python "$root/examples/quickstart.py" | grep 'hit:')
  done

  echo "== Without any extra"
  "$uv" venv -q --python "$root/.venv/bin/python" "$work/base" && install "$work/base" "$work"/dist/*.whl
  test "$(du -sm --apparent-size "$work"/base/lib | cut -f 1)" -le 20
  "$work/base/bin/graphkey" --help >/dev/null
  GRAPHKEY_DIR=$work/base/cache "$work/base/bin/graphkey" cache stats >/dev/null
  { "$work/base/bin/graphkey" hash README.md 2>&1 || true; } | grep -F 'graphkey[models]'
}
# Beside the main tests, which spend much of their time waiting.
other_environments >"$work/others.log" 2>&1 &
others=$!

status=0
if [[ $slow ]]; then
  python3 scripts/dev.py test --slow --real-models --skips=main "$@" || status=1
else
  python3 scripts/dev.py test --skips=main --durations=10 || status=1
  python3 scripts/dev.py test --skips=main "$@" || status=1
fi
wait "$others" || status=1
if [[ $slow ]]; then
  scripts/cuda.sh || status=1
fi
exit "$status"
