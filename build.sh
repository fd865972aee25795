#!/usr/bin/env bash
# Builds, tests and measures Weir. Each command installs what it needs.
set -euo pipefail
shopt -s inherit_errexit 2>/dev/null || true
cd "$(dirname "${BASH_SOURCE[0]}")"
export CARGO_TARGET_DIR=$PWD/target
source tests/scripts/tools.sh
source tests/scripts/images.sh
source tests/scripts/matrix.sh
source tests/scripts/package.sh

usage() {
  cat <<'END'
./build.sh                            build target/weir.wasm and target/weirctl
./build.sh demo [--once]              show two gateways sharing a cache and a limit
./build.sh test                       run every test on local processes
./build.sh test [--docker] [FILTER]…  run the scenarios, or those whose names contain a filter
./build.sh fuzz [SECONDS [FILTER]…]   give each simulation and parser more seeds; 10 s each by default
./build.sh lint                       check formatting, and lint the Rust, Lua, Python and shell
./build.sh bench [--help]             measure Weir beside its peers
./build.sh faults [--docker]          break things under load, and print how Weir recovered
./build.sh soak [--help]              send a million subjects through 200 reloads
./build.sh compose [ARGUMENT]…        run docker compose on envoy/compose.yaml; `up` by default
./build.sh package [--test]           make the release archive, and test it on its own
./build.sh matrix [CELL]… [-- FILTER] run the scenarios on each supported Envoy and Redis
./build.sh check-install              check that `cargo install --git` gives a working weirctl

WEIR_PROFILE=module-quick builds faster, for an edit-and-test loop; module-small starts faster, for the whole suite.
WEIR_ENVOY and WEIR_REDIS_SERVER name your own Envoy and Redis. docs/testing.md has the rest.
END
}

build() {
  local profile=${WEIR_PROFILE:-module} ctl_profile=release ctl_dir=release
  [[ $profile != module-quick ]] || ctl_profile=dev ctl_dir=debug
  need_rust wasm32-wasip1
  cargo build --package weir-wasm --target wasm32-wasip1 --profile "$profile"
  cargo build --package weirctl --profile "$ctl_profile"
  install -m 644 "target/wasm32-wasip1/$profile/weir_wasm.wasm" target/weir.wasm
  install "target/$ctl_dir/weirctl" target/weirctl
}

# What the harness needs: the servers, and Weir itself.
prepare_harness() {
  [[ $(uname) == Linux ]] || fail "the harness needs Linux" "run this in a Linux container or VM"
  ulimit -n "$(ulimit -Hn)"
  need_envoy
  need redis-server redis-server redis-server
  build
}

prepare_volume() {
  need wrk wrk wrk
  need nginx nginx-light
  prepare_harness
}

prepare_peers() {
  local profile=${WEIR_PROFILE:-module}
  need h2load nghttp2-client
  need varnishd varnish
  [[ -z ${WEIR_LIMITADOR:-} ]] || use_own limitador
  cargo build --package weir-wasm --example noop --target wasm32-wasip1 --profile "$profile"
  install -m 644 "target/wasm32-wasip1/$profile/examples/noop.wasm" target/noop.wasm
}

# run_program NAME [ARGUMENT]… With --workspace, it shares its build with the tests.
run_program() {
  cargo build --workspace --bin "$1"
  exec "target/debug/$1" "${@:2}"
}

# run_suite NAME [FILTER]… With --workspace, it shares its build with the full run.
run_suite() { cargo test --workspace --test "$1" -- "${@:2}"; }

run_tests() {
  # Scenarios mostly wait on other processes.
  export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) * 2))}
  need openssl openssl openssl
  need prometheus prometheus prometheus
  require_flask
  need sqlite3 sqlite3 sqlite
  prepare_harness
  if [[ ${1:-} == --docker ]]; then
    shift
    need_images
    need_compose
    WEIR_HARNESS=docker run_suite scenarios "$@"
    WEIR_HARNESS=docker run_suite partitions
    run_suite compose
  elif (($#)); then
    run_suite scenarios "$@"
  else
    cargo test --workspace --no-fail-fast
    need_wasm_test_runner
    cargo test --package weir-core --target wasm32-unknown-unknown
  fi
}

# One at a time, so that the figures are each fault's own.
faults() {
  rm -rf target/faults
  export RUST_TEST_THREADS=1
  run_tests "$@" faults:: >&2
  cat target/faults/scenarios.md
  [[ ! -e target/faults/partitions.md ]] || tail -n +3 target/faults/partitions.md
}

lint() {
  need_rust wasm32-wasip1
  { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1 || rustup component add rustfmt clippy ||
    fail "rustfmt or clippy is missing" "install rustup, then run: rustup component add rustfmt clippy"
  need luacheck lua-check
  need shellcheck shellcheck shellcheck
  need ruff ruff ruff
  need mypy mypy mypy
  require_flask
  cargo fmt --all --check
  luacheck --quiet .
  git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck --external-sources
  ruff check --quiet --no-cache
  ruff format --check --quiet --no-cache
  git ls-files -z '*.py' | PYTHONPATH=$flask_packages xargs -0r mypy --strict --no-error-summary --cache-dir target/mypy
  cargo clippy --locked --workspace --all-targets -- -D warnings
  cargo clippy --package weir-tests --test partitions --test compose --test archive -- -D warnings
  cargo clippy --package weir-wasm --target wasm32-wasip1 -- -D warnings
}

command=${1:-build}
shift || true
case $command in
  build) build ;;
  demo)
    prepare_harness
    run_program demo "$@"
    ;;
  test) run_tests "$@" ;;
  fuzz)
    need redis-server redis-server redis-server
    WEIR_SECONDS=${1:-10} run_suite properties "${@:2}"
    ;;
  lint) lint ;;
  bench)
    prepare_volume
    prepare_peers
    run_program bench "$@"
    ;;
  faults) faults "$@" ;;
  soak)
    prepare_volume
    run_program soak "$@"
    ;;
  compose)
    build
    need_images
    need_compose
    exec $WEIR_COMPOSE --project-name weir --file envoy/compose.yaml "${@:-up}"
    ;;
  package) package "$@" ;;
  matrix) matrix "$@" ;;
  check-install) check_install ;;
  help | --help | -h) usage ;;
  *)
    usage >&2
    exit 2
    ;;
esac
