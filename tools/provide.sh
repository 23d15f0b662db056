#!/usr/bin/env bash
# The tools of ./x. Each provide_ function puts one on PATH, or fails and says what to install.

# shellcheck disable=SC2154 # $tools is from fetch.sh.
readonly RUST=1.96.0 WASM=wasm32-unknown-unknown OLDEST_POSTGRES=14 RUFF=0.16 MYPY=2.3
# The PTX is compared byte for byte. This is the oldest ptxas that knows wgmma.
readonly CLANG=22.1.0 PTXAS=12.0.76
# Unless its own folder is on PATH, cargo prefers the clippy there to the one that we chose.
PATH=$PATH:${CARGO_HOME:-${HOME:-}/.cargo}/bin

# rust_works [SUBCOMMANDS...]
rust_works() {
  local needed found subcommand
  needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
  found=$(rustc --version 2>/dev/null | cut -d' ' -f2) && at_least "$found" "$needed" && runs cargo &&
    [[ -d $(rustc --print target-libdir --target $WASM) ]] || return
  for subcommand; do runs cargo "$subcommand" || return; done
}

# Linking and ring need a C compiler. conda-forge's Rust comes with one.
cc_works() {
  have cc && return
  local cpu
  cpu=$(uname -m)
  local conda=$cpu-conda-linux-gnu
  have "$conda-cc" && export CC=$conda-cc AR=$conda-ar STRIP=$conda-strip \
    "CARGO_TARGET_${cpu^^}_UNKNOWN_LINUX_GNU_LINKER=$conda-cc"
}

from_rustup() {
  have rustup && export RUSTUP_TOOLCHAIN=$RUST || return
  rust_works "$@" && return
  say "installing Rust $RUST with rustup"
  timeout --foreground 300 rustup toolchain install $RUST --no-self-update --profile minimal -c clippy,rustfmt -t $WASM >&2
}

provide_rust() {
  rust_works "$@" && cc_works && return
  cached rust && rust_works "$@" || fetch rust conda_packages rust=$RUST rust-std-$WASM=$RUST ||
    rust_works "$@" || from_rustup "$@" || true
  rust_works "$@" || fail "Rust $RUST is needed, with clippy, rustfmt and the $WASM target." \
    "Install micromamba or rustup, then run this again. With rustup, the command is:" \
    "rustup toolchain install $RUST -t $WASM"
  cc_works || system_packages 'gcc libc6-dev' gcc gcc gcc ||
    fail "a C compiler is needed. Install gcc (build-essential on Debian and Ubuntu), then run this again."
}

# Looks where gpuward does (crates/postgres/src/programs.rs), and like it, not as root.
postgres_works() {
  local on_path program version unprivileged=(env)
  if ((EUID == 0)) && have setpriv; then unprivileged=(setpriv --reuid 65534 --regid 65534 --clear-groups env); fi
  mapfile -t on_path < <(type -ap postgres)
  for program in "${on_path[@]}" {/usr/lib/postgresql{/,}*,/usr/pgsql-*,/opt/pgsql-*,/usr/local/pgsql*}/bin/postgres; do
    version=$("${unprivileged[@]}" "$program" --version 2>/dev/null | cut -d' ' -f3) &&
      at_least "$version" $OLDEST_POSTGRES && return
  done
  return 1
}

provide_postgres() {
  # The cached one comes first: a data folder opens only under the major version that made it.
  cached postgres || postgres_works || fetch postgres conda_packages "postgresql>=$OLDEST_POSTGRES" ||
    fetch postgres debian_packages postgresql postgres initdb psql ||
    system_packages postgresql postgresql-server postgresql-server postgresql || true
  postgres_works || fail "PostgreSQL $OLDEST_POSTGRES or newer is needed, where an ordinary user can run it. Install" \
    "postgresql (Debian, Ubuntu, Arch), postgresql-server (Fedora, RHEL, SUSE) or micromamba, then run this again."
}

browser_works() { runs chromedriver && { runs chromium || runs chromium-browser || runs google-chrome; }; }

provide_browser() {
  browser_works || { cached browser && browser_works; } ||
    system_packages 'chromium chromium-driver' 'chromium chromedriver' chromium chromium ||
    fetch browser debian_packages 'chromium chromium-common chromium-driver' chromium chromedriver || true
  browser_works || fail "the tests need chromedriver on PATH, and chromium or google-chrome. Install chromium and" \
    "chromium-driver (Debian), chromium-chromedriver (Ubuntu), chromium and chromedriver (Fedora, RHEL with EPEL)" \
    "or chromium (SUSE, Arch), then run this again."
}

provide_shellcheck() {
  have shellcheck || cached shellcheck || fetch shellcheck conda_packages shellcheck ||
    system_packages shellcheck ShellCheck ShellCheck shellcheck ||
    fetch shellcheck debian_packages shellcheck shellcheck ||
    fail "shellcheck is needed. Install it or micromamba, then run this again."
}

provide_jq() {
  have jq || cached jq || fetch jq conda_packages jq || system_packages jq jq jq jq || fetch jq debian_packages jq jq ||
    fail "jq is needed. Install it or micromamba, then run this again."
}

python_linters_work() { [[ $(ruff --version && mypy --version) == "ruff $RUFF"*"mypy $MYPY"* ]]; } 2>/dev/null

provide_python_linters() {
  python_linters_work || { cached python && python_linters_work; } ||
    fetch python conda_packages ruff=$RUFF mypy=$MYPY || true
  python_linters_work || fail "ruff $RUFF and mypy $MYPY are needed on PATH." \
    "Install them or micromamba, then run this again."
}

kernel_tools_work() {
  [[ $(clang-${CLANG%%.*} --version && clang-format --version && ptxas --version) == *" $CLANG"*" $CLANG"*"V$PTXAS"* ]]
} 2>/dev/null

provide_kernel_tools() {
  kernel_tools_work || { cached kernels && kernel_tools_work; } ||
    fetch kernels conda_packages "clang-${CLANG%%.*}=$CLANG" clang-format=$CLANG cuda-nvcc-tools=$PTXAS || true
  kernel_tools_work || fail "the CUDA kernels need clang and clang-format $CLANG, and ptxas $PTXAS, on PATH." \
    "Install them or micromamba, then run this again."
}
