#!/usr/bin/env bash
# Puts graphkey into .venv, with every runtime that can share an environment, and with the linters.
set -euo pipefail
cd "$(dirname "$0")/.."
[ -x .venv/bin/pip ] || python3 -m venv .venv
.venv/bin/pip install -q uv
# With pip and first, so that a CPU build is taken where there is one, and the extra keeps it.
.venv/bin/pip install -q --no-compile torch==2.13.0
.venv/bin/uv pip install -q --python .venv -e '.[test,lint,openvino,iree,paddle,torch,jax,numba,clients]'
