# shellcheck shell=bash
# Chooses the Envoy and Redis images for Docker mode and for envoy/compose.yaml.
# WEIR_IMAGES=official insists on the official ones, and WEIR_IMAGES=stand-in never tries to pull them.

# copy_with_libraries PROGRAM ROOT: at its real path, since it may find its libraries from there.
copy_with_libraries() {
  local path libraries
  path=$(realpath "$(type -P "$1")")
  mapfile -t libraries < <(ldd "$path" | grep -o '/[^ ]*')
  cp --dereference --parents --no-preserve=ownership "$path" "${libraries[@]}" "$2"
  [[ $path == /usr/bin/$1 ]] || ln -s "$path" "$2/usr/bin/$1"
}

# stand_in PROGRAM…: prints the name of an image that holds only those local programs and a shell.
stand_in() {
  local programs=("$@" sh sleep) program name root
  name=weir-stand-in/$1:$(type -P "${programs[@]}" | xargs -d '\n' cat | cksum | cut -d' ' -f1)
  if ! docker image inspect "$name" >/dev/null 2>&1; then
    root=$(mktemp -d)
    mkdir -p "$root/usr/bin"
    ln -s usr/bin "$root/bin"
    for program in "${programs[@]}"; do copy_with_libraries "$program" "$root"; done
    chmod -R a+rX "$root"
    tar -C "$root" -c . | docker import - "$name" >/dev/null
    rm -rf "$root"
  fi
  echo "$name"
}

is_available() { docker image inspect "$1" >/dev/null 2>&1 || docker pull --quiet "$1" >&2; }

# shellcheck disable=SC2154 # tools.sh names the version.
need_images() {
  local wanted=${WEIR_IMAGES:-any}
  [[ $wanted =~ ^(any|official|stand-in)$ ]] || fail "WEIR_IMAGES is $wanted" "set it to official or stand-in, or unset it"
  docker info >/dev/null 2>&1 || fail "Docker is not running, or you may not use it" "make \`docker info\` work"
  export WEIR_ENVOY_IMAGE=${WEIR_ENVOY_IMAGE:-envoyproxy/envoy:v$newest_envoy} WEIR_REDIS_IMAGE=${WEIR_REDIS_IMAGE:-redis:8}
  if [[ $wanted == stand-in ]] || ! { is_available "$WEIR_ENVOY_IMAGE" && is_available "$WEIR_REDIS_IMAGE"; }; then
    [[ $wanted != official ]] || fail "the images could not be pulled" "unset WEIR_IMAGES to use stand-ins"
    need_envoy
    need redis-server redis-server redis-server
    need redis-cli redis-tools redis-server
    WEIR_ENVOY_IMAGE=$(stand_in envoy)
    WEIR_REDIS_IMAGE=$(stand_in redis-server redis-cli)
  fi
  say "images: $WEIR_ENVOY_IMAGE and $WEIR_REDIS_IMAGE"
}

need_compose() {
  export WEIR_COMPOSE="docker compose"
  if ! docker compose version >/dev/null 2>&1; then
    need docker-compose docker-compose
    WEIR_COMPOSE=docker-compose
  fi
}
