//! A relay that makes a local Redis seem to be across a network.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use weir_tests::lab;

/// An address at which each round trip to `server` takes `delay` longer.
pub fn relay(server: SocketAddr, delay: Duration) -> SocketAddr {
    let listener = TcpListener::bind(lab::own_address()).unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || connect(&client, server, delay));
        }
    });
    address
}

fn connect(mut client: &TcpStream, server: SocketAddr, delay: Duration) -> io::Result<()> {
    let mut server = &TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (hold, held) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            drop((io::copy(&mut client, &mut server), server.shutdown(Shutdown::Both)))
        });
        scope.spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = server.read(&mut buffer) {
                let _client_has_gone =
                    hold.send((Instant::now() + delay, buffer[..length].to_vec()));
            }
        });
        for (due, bytes) in held {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            client.write_all(&bytes)?;
        }
        client.shutdown(Shutdown::Both)
    })
}
