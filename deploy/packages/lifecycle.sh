#!/bin/sh
# What the .deb and the .rpm do on a host. tools/package.sh fills in the names, and adds the line that calls these.
#
# Nothing here runs `systemctl daemon-reload`, which can cut running containers off from their GPUs. The unit is
# copied into place, because systemd's own package triggers reload for any package that has a file there.
set -eu
name=@NAME@
root=${DPKG_ROOT-}
shared=$root/usr/share/$name
unit=$root/usr/lib/systemd/system/$name.service
settings=$root/etc/gpuward/@SETTINGS@

runs_systemd() { [ -d "$root/run/systemd/system" ]; }

add_user() {
  if [ -n "$root" ]; then grep -q ^gpuward: "$root/etc/passwd"; else getent passwd gpuward >/dev/null; fi ||
    useradd ${root:+--prefix "$root"} --system --user-group --home-dir /var/lib/gpuward --shell /sbin/nologin gpuward
  if [ ! -e "$root/var/lib/gpuward" ]; then
    install -d -m 750 "$root/var/lib/gpuward"
    [ -n "$root" ] || chown gpuward:gpuward /var/lib/gpuward
  fi
}

configure() {
  umask 022
  if [ "$name" = gpuward ]; then add_user; fi
  # The settings belong to the site, so no upgrade touches them or asks about them.
  [ -e "$settings" ] || install -D -m 600 "$shared/@SETTINGS@" "$settings"
  if [ -e "$unit" ] && [ "$(cat "$unit")" != "$(cat "$shared/$name.service")" ]; then
    echo "$name.service has changed. systemd keeps the old unit until the next daemon-reload or boot."
  fi
  install -D -m 644 "$shared/$name.service" "$unit"

  if [ "$name" = gpuward-agent ] && [ -e "$root/usr/local/bin/gpuward-agent" ]; then
    echo "The agent in /usr/local/bin hides this one. To change over, and keep the settings and the credential:"
    echo "  /usr/local/bin/gpuward-agent uninstall && /usr/bin/gpuward-agent install"
  elif runs_systemd && systemctl is-active --quiet "$name.service"; then
    restart || echo "$name did not restart. See: systemctl status $name"
  elif [ "$name" = gpuward ]; then
    echo "Review /etc/gpuward/server.env, then run: systemctl enable --no-reload --now gpuward"
  else
    echo "To enrol this host, run the command from Add hosts on the dashboard, or see: gpuward-agent install --help"
  fi
}

restart() {
  if [ "$name" = gpuward ]; then
    systemctl restart gpuward.service
  else
    "$root/usr/bin/gpuward-agent" restart --host-root "$root/" --wait 10m
  fi
}

remove() {
  # A unit in /etc is the install command's, or the site's own, and outlives the package.
  if [ ! -e "$root/etc/systemd/system/$name.service" ]; then
    if runs_systemd; then systemctl stop "$name.service" || true; fi
    rm -f "$root/etc/systemd/system/multi-user.target.wants/$name.service"
  fi
  rm -f "$unit"
}

# The server's database is never removed.
purge() {
  if [ -e "$root/usr/local/bin/$name" ]; then return; fi
  rm -f "$settings"
  if [ "$name" = gpuward-agent ]; then rm -rf "$root/var/lib/gpuward-agent"; fi
}
