#!/usr/bin/env bash
# The programs that ./x bench compares gpuward with, and its other tools.

# shellcheck disable=SC2154 # $tools is from fetch.sh.
provide_victoria_metrics() {
  cached victoria || runs victoria-metrics || fetch victoria debian_packages victoria-metrics victoria-metrics || true
  runs victoria-metrics || fail "victoria-metrics is needed on PATH. Install it, or run this where apt-get works."
}

provide_clients() {
  provide_postgres
  { have psql && have curl; } || fail "psql and curl are needed. Install them, then run this again."
}

readonly ALL_SMI=0.28.1 NVITOP=1.7.2

# It takes about ten minutes to build.
all_smi_crate() {
  have protoc || conda_packages "$1/protoc" libprotobuf || return
  say "building all-smi $ALL_SMI in $1"
  PATH=$PATH:$1/protoc/bin CARGO_TARGET_DIR=$1/target \
    cargo install all-smi --version $ALL_SMI --locked --bin all-smi --root "$1" && rm -rf "$1"/{target,protoc}
}

# For the caller's own Python, which is the one that has PyTorch.
nvitop_packages() { python3 -m pip install --quiet --target "$1" nvitop-exporter==$NVITOP nvitop==$NVITOP; }

all_smi_works() { [[ $(all-smi --version) == *" $ALL_SMI" ]]; } 2>/dev/null

provide_agent_peers() {
  { nvidia-smi -L &>/dev/null && have cc && python3 -c 'import torch' 2>/dev/null; } ||
    fail "An NVIDIA GPU with its driver, cc, and a python3 that has PyTorch are needed."
  provide_rust
  cached all-smi || all_smi_works || fetch all-smi all_smi_crate || true
  all_smi_works || fail "all-smi $ALL_SMI is needed on PATH. Install it, protoc or micromamba, then run this again."
  cached nvitop || fetch nvitop nvitop_packages || fail "nvitop-exporter $NVITOP could not be installed with pip."
  export PYTHONPATH=$tools/nvitop${PYTHONPATH:+:$PYTHONPATH}
}
