#!/usr/bin/env bash
# The outside systems of ./x interop.

# shellcheck disable=SC2154 # $tools is from fetch.sh.
readonly KUBERNETES=1.34 SCHEMATHESIS=4.32.5

provide_outside_systems() {
  provide_kubernetes
  provide_slurm
  provide_prometheus
  provide_victoria_metrics
  provide_alertmanager
  provide_identity_provider
  provide_container_tools
  provide_schemathesis
  provide_two_postgres
}

kubernetes_works() { runs etcd && runs kube-apiserver && runs kube-scheduler; }

provide_kubernetes() {
  cached kubernetes || kubernetes_works || fetch kubernetes conda_packages etcd kubernetes-server=$KUBERNETES || true
  kubernetes_works || fail "etcd, kube-apiserver and kube-scheduler $KUBERNETES or newer are needed on PATH." \
    "Install them or micromamba, then run this again."
}

# Unpacked and never installed, because installing it starts its service. Debian compiles in the folder
# of its templates, so our copy gets a relative path of the same length, and starts where that leads to them.
alertmanager_package() {
  debian_packages "$1" prometheus-alertmanager || return
  local program=usr/bin/prometheus-alertmanager
  LC_ALL=C sed -i 's,/usr/share/prometheus/alertmanager,usr/share/prometheus//alertmanager,g' "$1/files/$program" &&
    printf '#!/bin/sh\ncd %q && exec %q "$@"\n' "$1/files" "$program" >"$1/bin/alertmanager" &&
    chmod +x "$1/bin/alertmanager"
}

provide_alertmanager() {
  cached alertmanager || runs alertmanager || fetch alertmanager alertmanager_package || true
  runs alertmanager || fail "alertmanager is needed on PATH. Install it, or run this where apt-get works."
}

provide_schemathesis() {
  cached schemathesis || fetch schemathesis python_packages schemathesis==$SCHEMATHESIS ||
    fail "schemathesis $SCHEMATHESIS is needed. Install micromamba, or Python 3 with venv, then run this again."
}

# Neither needs a container engine.
container_tools_work() { [[ $(helm version --short) == v4.* ]] && runs docker-compose; } 2>/dev/null

provide_container_tools() {
  cached containers || container_tools_work ||
    fetch containers conda_packages kubernetes-helm=4 docker-compose || true
  container_tools_work || fail "Helm 4 and docker-compose are needed on PATH." \
    "Install them or micromamba, then run this again."
  have curl || fail "curl is needed. Install it, then run this again."
}

# Debian gives the daemons a suffix, which only its installer would take away. Under it, they ignore a node's GPUs.
slurm_packages() {
  debian_packages "$1" 'slurmctld slurmd slurm-client slurm-wlm-basic-plugins' \
    slurm{ctld,d,stepd}-wlm scontrol sinfo squeue sbatch || return
  local daemon
  for daemon in slurm{ctld,d,stepd}; do
    mv "$1/files/usr/sbin/$daemon"{-wlm,} && mv "$1/bin/$daemon"{-wlm,} &&
      sed -i "s|sbin/$daemon-wlm|sbin/$daemon|" "$1/bin/$daemon" || return
  done
  ln -s "$1"/files/usr/lib/*-linux-gnu/slurm-wlm "$1/plugins"
}

# Unpacked and never installed, because installing it starts its services.
provide_slurm() {
  cached slurm || fetch slurm slurm_packages ||
    fail "Slurm is needed, and is unpacked from Debian's or Ubuntu's packages. Run this where apt-get works."
  export SLURM_FOLDER=$tools/slurm
}

provide_identity_provider() {
  # It fails with the newest Authlib, and does not say so in its requirements.
  cached oidc || have oidc-provider-mock || fetch oidc python_packages oidc-provider-mock==0.3.4 'authlib==1.6.*' ||
    fail "oidc-provider-mock is needed on PATH. Install it with pip, or install micromamba, then run this again."
}

prometheus_works() { runs prometheus && runs promtool; }

# conda-forge's build has no promtool. Debian's is unpacked and never installed, because that starts its service.
provide_prometheus() {
  cached prometheus || prometheus_works || fetch prometheus debian_packages prometheus prometheus promtool || true
  prometheus_works || fail "prometheus and promtool are needed on PATH. Install them, or run this where apt-get works."
}

# postgres_folder MAJOR: prints where that version's programs are. As a subshell, it leaves PATH alone.
postgres_folder() (
  local system=/usr/lib/postgresql/$1/bin
  if [[ -x $system/postgres ]]; then echo "$system" && exit; fi
  { cached "postgres-$1" || fetch "postgres-$1" conda_packages "postgresql=$1"; } && echo "$tools/postgres-$1/bin"
)

provide_two_postgres() {
  { OLD_POSTGRES=$(postgres_folder 14) && NEW_POSTGRES=$(postgres_folder 18); } ||
    fail "PostgreSQL 14 and 18 are both needed. Install micromamba, or postgresql-14 and postgresql-18" \
      "(Debian, Ubuntu), then run this again."
  export OLD_POSTGRES NEW_POSTGRES
}
