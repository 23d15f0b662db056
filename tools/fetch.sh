#!/usr/bin/env bash
# The ways in which ./x gets a tool that this machine lacks.

# Root's tools stay out of its home, where PostgreSQL's unprivileged user could not run them.
if ((EUID == 0)); then tools=/var/cache/gpuward; else tools=${XDG_CACHE_HOME:-$HOME/.cache}/gpuward; fi
tools=$(realpath -m "${GPUWARD_TOOLS:-$tools}")

say() { echo "x: $*" >&2; }
fail() { say "$@" && exit 1; }
have() { command -v "$1" >/dev/null; }
runs() { "$@" --version &>/dev/null; }
at_least() { printf '%s\n' "$1" "$2" | sort --check=quiet --version-sort --reverse; }

# cached NAME: puts the tool on PATH, if its installation was completed.
cached() { [[ -d $tools/$1/bin && ! -e $tools/$1.incomplete ]] && PATH=$tools/$1/bin:$PATH; }

# fetch NAME INSTALLER ARGS...: installs in place, because conda's folders cannot be moved.
fetch() {
  local folder=$tools/$1
  (
    umask 022
    mkdir -p "$tools" && exec 9>"$folder.lock" || exit
    # If another ./x is installing it, use that one's work.
    flock --nonblock 9 || { flock 9 && cached "$1" && exit; }
    touch "$folder.incomplete" && rm -rf "$folder" && "$2" "$folder" "${@:3}" >&2 && rm "$folder.incomplete"
  ) && cached "$1"
}

conda_packages() {
  have micromamba || return
  say "installing ${*:2} from conda-forge in $1"
  micromamba create --yes --quiet --root-prefix "$tools/micromamba" --override-channels -c conda-forge --prefix "$@"
}

# python_packages FOLDER PACKAGES...: a virtual environment, on conda-forge's Python where that can be had.
python_packages() {
  conda_packages "$1/python" python=3.12 || true
  say "installing ${*:2} with pip in $1"
  PATH=$1/python/bin:$PATH python3 -m venv "$1/venv" && "$1/venv/bin/pip" install --quiet "${@:2}" && mkdir "$1/bin" || return
  # Only the packages' own programs go on PATH, and not this Python.
  find "$1/venv/bin" -type f -executable ! -name 'pip*' -exec ln -s -t "$1/bin" {} +
}

# debian_packages FOLDER 'PACKAGES' PROGRAMS...: unpacks them and the libraries they lack. Needs no root.
debian_packages() {
  have apt-get || return
  local folder=$1 packages file
  read -ra packages <<<"$2"
  say "unpacking $2 in $folder"
  local apt=(apt-get -qq -o Dir::State::Lists="$folder/apt/lists" -o Dir::Cache="$folder/apt" -o Debug::NoLocking=1)
  mkdir -p "$folder"/{bin,apt/{lists,archives}/partial} && "${apt[@]}" update &&
    "${apt[@]}" install --download-only --reinstall --no-install-recommends "${packages[@]}" || return
  for file in "$folder"/apt/archives/*.deb; do dpkg -x "$file" "$folder/files" || return; done
  rm -rf "$folder/apt"
  echo "<fontconfig><dir>/usr/share/fonts</dir><dir>$folder/files/usr/share/fonts</dir></fontconfig>" >"$folder/fonts.conf"
  local libraries
  libraries=$(printf %s: "$folder"/files/{,usr/}lib/*-linux-gnu{,/pulseaudio,/slurm-wlm})
  for file in "${@:3}"; do
    file=$(find "$folder/files/usr" -type f -executable -name "$file" | sort | tail -n 1) && [[ $file ]] || return
    printf '#!/bin/sh\nFONTCONFIG_FILE=%q LD_LIBRARY_PATH=%q exec %q "$@"\n' "$folder/fonts.conf" "${libraries%:}" "$file" \
      >"$folder/bin/${file##*/}" && chmod +x "$folder/bin/${file##*/}" || return
  done
}

# system_packages 'APT' 'DNF' 'ZYPPER' 'PACMAN'
# shellcheck disable=SC2086 # Each argument is a list of words.
system_packages() {
  ((EUID == 0)) || return
  if have apt-get; then
    say "installing $1 with apt-get"
    apt-get -qq update || true # One unreachable source need not stop us.
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends $1
  elif have dnf; then dnf install -y $2
  elif have zypper; then zypper --non-interactive install $3
  else have pacman && pacman -S --needed --noconfirm $4
  fi >&2
}
