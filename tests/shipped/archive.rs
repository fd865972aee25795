//! The release archive, used outside the checkout. `./build.sh package --test` runs this.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use weir_tests::*;

const CONFIG: &str = "
redis: {timeout: 10s}
limits:
  - {name: api, match: {path: /api}, key: [client_ip], rate: 2/h, on_failure: closed}
cache:
  redis: {timeout: 10s}
  rules: [{name: pages, match: {path: /page}}]
";

fn sh(dir: &Path, script: &str) -> String {
    lab::run(Command::new("sh").args(["-ec", script]).current_dir(dir))
        .unwrap_or_else(|complaint| panic!("{complaint}"))
}

fn unpacked() -> PathBuf {
    let archive = std::env::var("WEIR_ARCHIVE").expect("run this with ./build.sh package --test");
    let dir = lab::directory("archive");
    sh(
        &dir,
        &format!(
            "tar -xzf {} --strip-components 1; sha256sum -c weir.wasm.sha256",
            lab::quote(&archive)
        ),
    );
    dir
}

#[test]
fn the_archive_alone_gives_a_hit_a_denial_and_a_purge() {
    let (dir, redis) = (unpacked(), Redis::single().start());
    let origin = Origin::start(|request| {
        Reply::ok(request.number.to_string()).cache_control("public, max-age=600")
    });
    let admin = json!({"tokens": [admin_token("operator", "secret", "purge")]});
    fs::write(dir.join("weir.yaml"), format!("{CONFIG}admin: {admin}")).unwrap();
    let gateway = GatewaySetup::default().launch(|listen, admin| {
        let addresses = format!(
            "--listen {listen} --admin {admin} --upstream {} --redis {}",
            origin.address(),
            redis.url()
        );
        Bootstrap(yaml(&sh(
            &dir,
            &format!("./weirctl render envoy weir.yaml --wasm \"$PWD/weir.wasm\" {addresses}"),
        )))
    });
    gateway.wait_until_ready().unwrap();
    let get = |path| Call::new(gateway.address(), "GET", path);

    assert_eq!(get("/page").send().text(), "1");
    let hit = get("/page").send();
    assert!(hit.is_hit() && hit.text() == "1", "{hit:?}");
    assert_eq!(get("/api").times(3).statuses(), [200, 200, 429]);
    let operator =
        format!("WEIR_GATEWAY=http://{} WEIR_TOKEN=secret NO_PROXY='*'", gateway.address());
    sh(&dir, &format!("{operator} ./weirctl purge http://{HOST}/page"));
    let fresh = get("/page").send();
    assert!(!fresh.is_hit() && fresh.text() != "1", "{fresh:?}");
}

#[test]
fn the_image_has_one_layer_with_the_module_as_plugin_wasm() {
    let dir = unpacked();
    sh(&dir, "tar -xf weir-image.tar");
    let read =
        |path: &str| serde_json::from_slice::<Json>(&fs::read(dir.join(path)).unwrap()).unwrap();
    let blob = |descriptor: &Json| {
        let digest = descriptor["digest"].as_str().unwrap().strip_prefix("sha256:").unwrap();
        let path = format!("blobs/sha256/{digest}");
        assert!(sh(&dir, &format!("sha256sum {path}")).starts_with(digest));
        assert_eq!(descriptor["size"], fs::metadata(dir.join(&path)).unwrap().len());
        path
    };
    let manifest = read(&blob(&read("index.json")["manifests"][0]));
    let [layer] = &manifest["layers"].as_array().unwrap()[..] else {
        panic!("not one layer: {manifest}")
    };
    assert_eq!(layer["mediaType"], "application/vnd.oci.image.layer.v1.tar+gzip");
    let unzipped = sh(&dir, &format!("gzip -dc <{} | sha256sum | cut -d' ' -f1", blob(layer)));
    assert_eq!(
        read(&blob(&manifest["config"]))["rootfs"]["diff_ids"],
        json!([format!("sha256:{unzipped}")])
    );
    assert_eq!(
        sh(&dir, &format!("tar -xvzf {}; cmp plugin.wasm weir.wasm", blob(layer))),
        "plugin.wasm"
    );
}
