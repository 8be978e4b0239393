#!/usr/bin/env bash
# Runs graphkey's portable tests on Windows's Python, under Wine.
#
#     scripts/wine.sh [pytest arguments]
#
# Needs micromamba, and Debian's wine, wine64 and gcc-mingw-w64-x86-64. It sets itself up once, in
# $WINE_FOLDER or else build/wine.
set -euo pipefail
cd "$(dirname "$0")/.."
home=${WINE_FOLDER:-$PWD/build/wine}
python=$home/python
export WINEPREFIX=$home/prefix WINEDEBUG=-all
# Microsoft's C and C++ runtimes, which come with Python. Wine's C runtime lacks functions that numpy
# calls, and its C++ runtime then crashes as soon as onnxruntime logs a line.
export WINEDLLOVERRIDES="ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b;mscoree=;mshtml="
wine=$(command -v wine64 || ls /usr/lib/wine/wine64 2>/dev/null || command -v wine)

if [ ! -e "$home/ready" ]; then
  mkdir -p "$home"
  micromamba create -q -y -c conda-forge --platform win-64 -p "$python" python=3.11 ucrt vc14_runtime
  python3 -m venv "$home/tools" && "$home/tools/bin/pip" install -q uv
  "$home/tools/bin/uv" pip install -q --python "$home/tools/bin/python" \
    --python-platform x86_64-pc-windows-msvc --python-version 3.11 --target "$python/Lib/site-packages" \
    '.[onnxruntime,openvino,remote,hub]' hypothesis prometheus-client opentelemetry-sdk pytest pytest-xdist pyyaml
  # The checkout takes the place of the installed copy.
  rm -r "$python/Lib/site-packages/graphkey"
  echo "Z:$PWD/src" >"$python/Lib/site-packages/graphkey.pth"

  "$wine" winecfg -v win10
  # Rust's standard library, which blake3 is built with, asks for this. Wine 8 does not have it.
  x86_64-w64-mingw32-gcc -shared -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" \
    -x c - -ladvapi32 <<'END'
#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) { return SystemFunction036(data, size); }
END
  touch "$home/ready"
fi

export WINEPATH="Z:$python;Z:$python/Library/bin"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE TMPDIR
# Through pipes, as Python cannot use Wine's console handles.
if [ $# -eq 0 ]; then
  "$wine" "$python/python.exe" examples/quickstart.py </dev/null 2>&1 | cat
fi
"$wine" "$python/python.exe" -m pytest -q -p no:cacheprovider "$@" </dev/null 2>&1 | cat
