#!/usr/bin/env bash
# Runs whole CUDA programs on a mock of a card, with the oldest and the newest torch that we claim.
#
#     scripts/cuda.sh [NAME...]     programs of benchmarks/zoo/cuda_programs.py; all by default
#
# NULLCARD is the mock's launcher. Needs scripts/install.sh, nvcc, and about 12 GB of disk.
set -euo pipefail
cd "$(dirname "$0")/.."
export HF_HUB_OFFLINE=1 HF_HUB_DISABLE_TELEMETRY=1
unset PYTHONDONTWRITEBYTECODE
nullcard=${NULLCARD:-../shared/nullcard/nullcard}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

environment() {
  .venv/bin/uv venv -q --clear --python .venv/bin/python "$work/env"
  .venv/bin/uv pip install -q --python "$work/env" '.[models,remote]' 'ml-dtypes!=0.7.0' "$@"
}
zoo() {
  echo "== torch $1, with Inductor's workers for the $2"
  environment "torch==$1.*" torchvision transformers peft diffusers liger-kernel ninja
  PATH=$work/env/bin:$PATH python "$nullcard" -- python -m benchmarks.zoo.cuda --workers-for "${@:2}"
}

echo "== JAX, for a named card"
environment 'jax[cuda13]' pytest hypothesis
"$work/env/bin/python" -m pytest -q -p no:cacheprovider --skips=none tests/runtimes/jax/test_named_card.py

if [[ ! -e $nullcard ]]; then
  echo "== Skipped: PyTorch on a mock of a card, as there is no $nullcard"
  exit
fi
zoo 2.11 hit "$@"
zoo 2.16 miss "$@"
