#!/usr/bin/env bash
# Every GPU check and benchmark, with one report of the results. See gpu.py --help.
checkout=$(cd "$(dirname "$0")/.." && pwd) || exit
PYTHONPATH=$checkout${PYTHONPATH:+:$PYTHONPATH} exec "${PYTHON:-python3}" "$checkout/benchmarks/gpu.py" "$@"
