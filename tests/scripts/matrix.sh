# shellcheck shell=bash disable=SC2154 # tools.sh names the versions and the cache.
# Runs the scenarios on each supported Envoy and Redis. Each cell changes one of the two.

cells=(envoy-oldest envoy-newest redis-6.2 redis-7 redis-8 valkey)

# conda_server PACKAGE VERSION: prints the path of that server.
conda_server() {
  conda_tool >/dev/null || fail "other versions of Redis come from conda-forge" "install micromamba, mamba or conda"
  cached "$1-$2" conda_install "$1=$2" || fail "$1 $2 could not be installed" "name your own in WEIR_REDIS_SERVER, and run ./build.sh test"
  echo "$cache/$1-$2/bin/$1"
}

# run_cell CELL [FILTER]…
run_cell() {
  local version=$newest_envoy
  case $1 in
    envoy-oldest) version=$oldest_envoy ;;
    redis-*) WEIR_REDIS_SERVER=$(conda_server redis-server "${1#redis-}") || return ;;
    valkey) WEIR_REDIS_SERVER=$(conda_server valkey-server 9) || return ;;
  esac
  use_pinned_envoy "$version"
  WEIR_ENVOY=$cache/envoy-$version/envoy WEIR_REDIS_SERVER=${WEIR_REDIS_SERVER:-} ./build.sh test "${@:2}"
}

matrix() {
  local chosen=() results=() cell outcome status=0
  while (($#)) && [[ $1 != -- ]]; do
    [[ " ${cells[*]} " == *" $1 "* ]] || fail "there is no cell $1" "choose from: ${cells[*]}"
    chosen+=("$1")
    shift
  done
  shift || true
  ((${#chosen[@]})) || chosen=("${cells[@]}")
  for cell in "${chosen[@]}"; do
    say "$cell"
    # The empty filter selects every scenario.
    if (run_cell "$cell" "${@:-}"); then outcome=passed; else outcome=FAILED status=1; fi
    results+=("$cell: $outcome on Envoy $(envoy_version), $(redis-server --version | cut -d' ' -f1,3)")
  done
  printf '%s\n' "${results[@]}"
  return $status
}
