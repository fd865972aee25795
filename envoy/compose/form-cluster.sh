#!/bin/sh
# Joins the Redis servers named as arguments into one cluster, with a replica for each primary.
set -eu

is_formed() {
  case $(redis-cli -h "$1" cluster info) in
    *cluster_state:ok*) ;;
    *) return 1 ;;
  esac
}

wait_for() {
  tries=0
  until "$@" >/dev/null 2>&1; do
    tries=$((tries + 1))
    [ $tries -lt 300 ] || { echo "gave up on: $*" >&2 && exit 1; }
    sleep 0.2
  done
}

addresses=
for node; do
  wait_for redis-cli -h "$node" ping
  addresses="$addresses $node:6379"
done
# shellcheck disable=SC2086 # One word for each address.
is_formed "$1" || redis-cli --cluster create $addresses --cluster-replicas 1 --cluster-yes
for node; do wait_for is_formed "$node"; done
