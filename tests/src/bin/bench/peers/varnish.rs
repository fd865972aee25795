//! Varnish with its built-in VCL and the cache in memory. It uses every core.

use std::net::SocketAddr;

use weir_tests::volume::Service;

pub fn start(origin: SocketAddr) -> Service {
    Service::start("varnishd", |address, dir| {
        let arguments = format!("-F -j none -T none -a {address} -b {origin} -s malloc,256m -n");
        arguments.split(' ').chain(dir.join("state").to_str()).map(String::from).collect()
    })
}
