# shellcheck shell=bash
# Makes the release archive, and checks the ways in which Weir is installed.

# The same bytes from the same files, on any day and for any user.
plain_tar() { tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --create "$@"; }

sha256() { sha256sum "$1" | cut -d' ' -f1; }

# add_blob LAYOUT MEDIA-TYPE: stores standard input, and prints the fields of its descriptor.
add_blob() {
  local digest
  cat >"$1/blob"
  digest=$(sha256 "$1/blob")
  printf '"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s' "$2" "$digest" "$(wc -c <"$1/blob")"
  mv "$1/blob" "$1/blobs/sha256/$digest"
}

blob_path() { sed -E 's|.*sha256:([0-9a-f]+).*|blobs/sha256/\1|' <<<"$1"; }

# oci_image MODULE VERSION OUTPUT: Istio and Envoy Gateway take an ordinary image whose last layer holds plugin.wasm.
oci_image() {
  local work layout layer config manifest
  work=$(mktemp -d)
  layout=$work/layout
  mkdir -p "$layout/blobs/sha256"
  install -m 644 "$1" "$work/plugin.wasm"
  plain_tar -C "$work" plugin.wasm >"$work/layer.tar"
  layer=$(gzip -9n <"$work/layer.tar" | add_blob "$layout" layer.v1.tar+gzip)
  config=$(printf '{"architecture":"amd64","os":"linux","config":{},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(sha256 "$work/layer.tar")" | add_blob "$layout" config.v1+json)
  manifest=$(printf '{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json","config":{%s},"layers":[{%s}]}' \
    "$config" "$layer" | add_blob "$layout" manifest.v1+json)
  echo '{"imageLayoutVersion":"1.0.0"}' >"$layout/oci-layout"
  printf '{"schemaVersion":2,"manifests":[{%s,"annotations":{"org.opencontainers.image.ref.name":"%s"}}]}\n' \
    "$manifest" "$2" >"$layout/index.json"
  # `docker load` reads this one.
  printf '[{"Config":"%s","RepoTags":["weir:%s"],"Layers":["%s"]}]\n' \
    "$(blob_path "$config")" "$2" "$(blob_path "$layer")" >"$layout/manifest.json"
  plain_tar -C "$layout" blobs index.json manifest.json oci-layout >"$3"
  rm -r "$work"
}

package() {
  local version name dir
  [[ ${1:---test} == --test ]] || fail "package does not take $1" "run ./build.sh package [--test]"
  [[ ${WEIR_PROFILE:-module} == module ]] || fail "WEIR_PROFILE would package an unoptimised module" "unset it"
  build
  version=$(target/weirctl --version | cut -d' ' -f2)
  name=weir-$version-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)
  dir=target/package/$name
  rm -rf target/package
  mkdir -p "$dir"
  cp -r target/weir.wasm target/weirctl envoy/weir.schema.json envoy/monitoring LICENSE "$dir"
  oci_image target/weir.wasm "$version" "$dir/weir-image.tar"
  (cd "$dir" && sha256sum weir.wasm >weir.wasm.sha256)
  plain_tar -C target/package "$name" | gzip -9n >"$dir.tar.gz"
  (cd target/package && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
  if (($#)); then
    prepare_harness
    WEIR_ARCHIVE=$PWD/$dir.tar.gz run_suite archive
  fi
  echo "$dir.tar.gz"
}

# Installs weirctl from the last commit, as someone with only the repository's URL would.
check_install() {
  local root
  root=$(mktemp -d)
  # shellcheck disable=SC2064 # The trap runs after $root has gone out of scope.
  trap "rm -rf '$root'" EXIT
  cargo install --locked --git "file://$PWD" --rev "$(git rev-parse HEAD)" --root "$root" weirctl
  "$root/bin/weirctl" check envoy/reference/weir.yaml
  "$root/bin/weirctl" check envoy/reference/envoy.yaml
}
