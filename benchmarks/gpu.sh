#!/usr/bin/env bash
# Every GPU test and benchmark, in under ten minutes, with one table of the results. See gpu.py --help.
cd "$(dirname "$0")/.." || exit
PYTHONPATH=$PWD exec "${PYTHON:-python3}" benchmarks/gpu.py "$@"
