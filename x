#!/usr/bin/env bash
# Builds, runs and tests gpuward, first providing any tool that this machine lacks.
set -euo pipefail

usage() {
  cat <<'END'
Usage: ./x COMMAND

  demo [ARGS]  Build, run `gpuward demo ARGS` and print a sign-in link
  build        Build target/release/gpuward and target/release/gpuward-agent
  package [--check [deb|rpm|tar|cargo]...]
               Make a .tar.gz, a .deb and an .rpm of each program in target/dist. With --check, then
               install them in a scratch folder, and by `cargo install`, and run the demo from each
  test [ARGS]  Run every test, the browser's included. ARGS go to `cargo test`
  check        Check the formatting, run the linters and check the embedded PTX
  kernels      Format the CUDA kernels and compile them to the embedded PTX
  bench NAME [ARGS]
               Measure, and fail if a target is missed. The first eight take --help:
                 agent      On a real GPU: the agent beside its peers, and its effect on a job
                 fleet      100,000 GPUs reporting, beside VictoriaMetrics
                 remote     A fleet whose samples go to VictoriaMetrics by remote write
                 latency    From a kernel line to an alert, and from a click to its action
                 disk       Bytes for each value, beside VictoriaMetrics
                 queries    Every dashboard query, with 10 million events and 50 browsers
                 refusals   The server's memory while many hosts send the worst bodies
                 soak       Seeded faults, with every event counted in and out
                 fuzz [SECONDS [TARGET...]]  The decoders of reports, logs and stored samples
                 dashboard [SECONDS]         The dashboard in Chromium, with 100,000 GPUs
                 trace FILE [HOSTS [SPEED]]  A fault trace, replayed with automation on
  interop [ARGS]
               Test against the real Slurm, Kubernetes, Helm, Compose, Prometheus, Alertmanager,
               VictoriaMetrics, an OpenID provider, schemathesis and two versions of PostgreSQL, on loopback

Missing tools go in $GPUWARD_TOOLS: by default /var/cache/gpuward for root, and otherwise
~/.cache/gpuward. As root, the last resort is the system's package manager.
END
}

root=$(dirname "$(realpath "$0")")
caller=$PWD
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
export CARGO_TARGET_DIR RUSTUP_AUTO_INSTALL=0

# shellcheck source=tools/fetch.sh
source "$root/tools/fetch.sh"
# shellcheck source=tools/provide.sh
source "$root/tools/provide.sh"
# shellcheck source=tools/interop.sh
source "$root/tools/interop.sh"
# shellcheck source=tools/bench.sh
source "$root/tools/bench.sh"
# shellcheck source=tools/package.sh
source "$root/tools/package.sh"

build() {
  cargo build --locked --release -p gpuward -p gpuward-agent
  if [[ ! $CARGO_TARGET_DIR/release -ef target/release ]]; then
    install -D -t target/release "$CARGO_TARGET_DIR"/release/{gpuward,gpuward-agent}
  fi
}

# scripts PATTERN: the files whose first line names such an interpreter.
scripts() {
  git ls-files --cached --others --exclude-standard | while read -r file; do
    if [[ -f $file ]] && head -n 1 "$file" | grep -qaE "^#!.*[/ ]$1\b"; then echo "$file"; fi
  done
}

check() {
  cargo fmt --all --check
  scripts '(ba)?sh' | xargs -d '\n' shellcheck --external-sources
  local python
  mapfile -t python < <(scripts python3 && git ls-files --cached --others --exclude-standard '*.py')
  ruff format --check --no-cache --config tools/ruff.toml "${python[@]}"
  ruff check --no-cache --config tools/ruff.toml "${python[@]}"
  mypy --config-file tools/mypy.ini "${python[@]}"
  agent/kernels/build --check
  cargo clippy --locked --workspace --all-targets --features gpuward-tests/interop -- -D warnings
  cargo clippy --locked -p gpuward-dashboard --target $WASM -- -D warnings
}

interop() {
  # Naming packages would change the features of their dependencies, and build them all again.
  local flags=(--locked --workspace --features gpuward-tests/interop)
  cargo build "${flags[@]}" --bin gpuward --bin gpuward-agent --test interop
  cargo test "${flags[@]}" --test interop "$@"
}

bench() {
  local programs=$CARGO_TARGET_DIR/release
  local benchmark=("$programs/gpuward-bench" "${1:-}")
  case ${1:-} in
    fleet | disk | remote) provide_victoria_metrics ;;
    latency | queries | refusals | soak) ;;
    agent)
      provide_agent_peers
      benchmark=("$root/tests/hardware/bench/run" "$programs")
      ;;
    fuzz)
      provide_rust
      provide_jq
      have c++ || fail "a C++ compiler is needed, for libFuzzer. Install one, then run this again."
      exec tests/fuzz/run "${@:2}"
      ;;
    dashboard)
      provide_clients
      provide_browser
      provide_jq
      benchmark=("$root/tests/bench/dashboard/run" "$programs/gpuward")
      ;;
    trace)
      (($# > 1)) || { usage >&2 && exit 2; }
      provide_clients
      benchmark=("$root/tests/bench/trace" "$programs/gpuward")
      ;;
    *) usage >&2 && exit 2 ;;
  esac
  provide_rust
  provide_postgres
  build
  # With the programs named too, it shares most of their compiled dependencies.
  cargo build --locked --release -p gpuward -p gpuward-agent -p gpuward-bench --bin gpuward-bench
  cd "$caller"
  exec "${benchmark[@]}" "${@:2}"
}

cd "$root"
case ${1:-help} in
  demo)
    provide_rust
    provide_postgres
    build
    cd "$caller"
    exec "$root/target/release/gpuward" "$@"
    ;;
  build)
    provide_rust
    build
    ;;
  test)
    provide_rust
    provide_postgres
    provide_browser
    exec cargo test --locked --workspace "${@:2}"
    ;;
  check)
    provide_rust clippy fmt
    provide_shellcheck
    provide_python_linters
    provide_kernel_tools
    check
    ;;
  package)
    [[ ${2:---check} == --check ]] || { usage >&2 && exit 2; }
    provide_rust
    provide_packaging
    package
    if [[ ${2:-} ]]; then
      provide_postgres
      provide_jq
      exec tests/packages/check target/dist "${@:3}"
    fi
    ;;
  kernels)
    provide_kernel_tools
    agent/kernels/build
    ;;
  interop)
    provide_rust
    provide_postgres
    provide_browser
    provide_outside_systems
    interop "${@:2}"
    ;;
  bench)
    bench "${@:2}"
    ;;
  help | -h | --help) usage ;;
  *)
    usage >&2
    exit 2
    ;;
esac
