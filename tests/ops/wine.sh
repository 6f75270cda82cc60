#!/usr/bin/env bash
# Installs the wheel into a Python for Windows, and runs in_wine.py there. `make wine` calls this with its own Python.
set -euo pipefail
python=$1 home=$PWD/.envs/windows
export WINEPREFIX=$home/wine WINEDEBUG=-all WINEPATH="Z:$home/Library/bin"
# Wine's C library lacks what NumPy calls, so all of the runtime is Microsoft's: a mixture crashes.
runtime=ucrtbase,vcruntime140,vcruntime140_1,msvcp140,msvcp140_atomic_wait,concrt140
export WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=;$runtime=n,b"
export KMP_AFFINITY=disabled  # Wine cannot tell OpenMP the layout of the cores
trap 'wineserver --kill || true' EXIT

if [ ! -d "$WINEPREFIX" ]; then
    micromamba create -qy --no-pyc --platform win-64 --override-channels -c conda-forge -p "$home" python=3.11
    # Wine 8 lacks this function, which pydantic calls.
    echo 'int SystemFunction036(void *, int); int ProcessPrng(void *to, int n) { return SystemFunction036(to, n); }' \
        > "$home/random.c"
    "$python" -m ziglang cc --target=x86_64-windows-gnu -O3 -shared "$home/random.c" -o "$home/bcryptprimitives.dll"
    winecfg -v win10
fi
wheel=$("$python" scripts/build_wheel.py --targets win32-x86_64-avx2 win32-x86_64-avx512 --out "$home")
"$python" -m uv pip install --quiet --python-platform windows --python-version 3.11 --target "$home/Lib/site-packages" \
    --reinstall-package tacitflow "$wheel" torch==2.13.0 pytest
timeout 600 wine "$home/python.exe" -I tests/ops/in_wine.py < /dev/null 2>&1 | cat  # a crash can hang Wine
