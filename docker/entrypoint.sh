#!/bin/bash
# Runs a command in the workspace. Kernels are cached for each CPU model, so this selects a generic
# model that the image was built for, instead of the host's exact one.
set -e
if [ -z "$NUMBA_CPU_NAME" ] && [ "$(uname -m)" = x86_64 ]; then
  NUMBA_CPU_NAME=x86-64-v3
  for flag in avx2 fma bmi1 bmi2 f16c movbe; do
    grep -qw "$flag" /proc/cpuinfo || NUMBA_CPU_NAME=x86-64-v2
  done
fi
# Empty features are those of the model. Unset, they would be the host's.
export NUMBA_CPU_NAME=${NUMBA_CPU_NAME:-generic} NUMBA_CPU_FEATURES=${NUMBA_CPU_FEATURES:-}
# Kernels embed constants that LAPACK computes, so its last bits must not depend on the host either.
case $NUMBA_CPU_NAME in
  x86-64-v3) export OPENBLAS_CORETYPE=Haswell ;;
  x86-64-v2) export OPENBLAS_CORETYPE=Nehalem ;;
  generic) export OPENBLAS_CORETYPE=ARMV8 ;;
esac
source "$WORKSPACE/install/setup.bash"
exec "$@"
