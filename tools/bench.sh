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
