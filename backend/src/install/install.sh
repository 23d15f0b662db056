#!/bin/sh
# Fetches gpuward-agent from the server that served this script, checks it, and runs `gpuward-agent install`.
# The script's arguments go to that command. The join token is in GPUWARD_JOIN_TOKEN.
set -eu
server='@SERVER@'
certificate_pin='@CERTIFICATE_PIN@'
key_pin='@KEY_PIN@'

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# printf is built in, so the token is on no command line for other users to read.
# Before curl 7.50, -q has no long name.
download() {
  printf 'header = "Authorization: Bearer %s"\n' "$(printf %s "$GPUWARD_JOIN_TOKEN" | sed 's/["\\]/\\&/g')" |
    curl -q --config - --silent --show-error --globoff --retry 3 --connect-timeout 20 --speed-time 60 \
      ${key_pin:+--insecure --pinnedpubkey "$key_pin"} --write-out '%{http_code}' "$@"
}

main() {
  [ "$(uname -s)" = Linux ] || fail "gpuward-agent runs on Linux, and this is $(uname -s)."
  [ -n "${GPUWARD_JOIN_TOKEN-}" ] || fail "GPUWARD_JOIN_TOKEN is not set. Copy the whole command from Add hosts."
  [ -n "${GPUWARD_HOST_ROOT-}" ] || [ "$(id -u)" = 0 ] || fail "this needs root. Run \`sudo -i\`, then paste it again."

  # Not in /tmp, where a hardened host runs no program.
  programs=${GPUWARD_HOST_ROOT-}/usr/local/bin
  (umask 022 && mkdir -p "$programs")
  folder=$(mktemp -d "$programs/.gpuward.XXXXXX")
  trap 'rm -rf "$folder"' EXIT
  trap 'exit 1' HUP INT TERM
  agent=$folder/gpuward-agent

  status=$(download --dump-header "$folder/headers" --output "$agent" "$server/agent/v1/install/$(uname -m)") ||
    fail "the agent could not be fetched from $server."
  if [ "$status" != 200 ]; then
    if [ "$status" = 401 ] && [ -e "$programs/gpuward-agent" ]; then
      echo "A host that has enrolled needs no join token to upgrade: run \`gpuward-agent upgrade\`." >&2
    fi
    fail "the server answered $status. $(sed -n 's/.*"detail":"\([^"]*\)".*/\1/p' "$agent")"
  fi

  stated=$(tr -d '\r' <"$folder/headers" | awk 'tolower($1) == "x-checksum-sha256:" { sum = $2 } END { print sum }')
  [ "$(sha256sum <"$agent")" = "$stated  -" ] || fail "the agent was damaged on its way here: its checksum is wrong."

  chmod 755 "$agent"
  complaint=$("$agent" --version 2>&1) || fail "the server's agent does not start on this host, which is" \
    "$(uname -m) with $(getconf GNU_LIBC_VERSION 2>/dev/null || echo 'no glibc'). A packaged agent needs glibc 2.17" \
    "or later. It said: $complaint"
  "$agent" install --server "$server" ${certificate_pin:+--pin "$certificate_pin"} "$@"
}

main "$@"
