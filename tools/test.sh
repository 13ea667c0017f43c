#!/usr/bin/env bash
# Set up .venv and run the tests. Arguments go to pytest. PYTHON names the interpreter, such as "py -3.14".
set -euo pipefail
cd "$(dirname "$0")/.."

[ -d .venv ] || ${PYTHON:-python$(cat .python-version)} -m venv .venv
bin=.venv/bin
[ -d $bin ] || bin=.venv/Scripts
[ -x $bin/uv ] || { $bin/python -m ensurepip >/dev/null && $bin/python -m pip install --quiet uv; }

install() { $bin/uv pip install --quiet --python .venv --editable ".[test,lint]" "$@"; }
# On Linux, PyPI's PyTorch is a CUDA build of several GB. Take a CPU build where it can be reached.
install --torch-backend cpu 2>/dev/null || install

# uv compiles no bytecode, and many tests start a process that would have to compile it again.
unset PYTHONDONTWRITEBYTECODE
# PyTorch's threads slow down tenfold when they share a core, so each worker gets one.
OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $bin/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder "$@"
