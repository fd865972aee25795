//! A proxy between the gateways and Redis that loses, holds or delays replies.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::{Gate, lab};

/// A command's words, with bytes that are not UTF-8 replaced.
type Words = Vec<String>;
type Selector = Box<dyn Fn(&[String]) -> bool + Send>;

pub struct FaultProxy(Arc<Shared>);

struct Shared {
    /// Each node's real address, and the one that stands for it.
    routes: Vec<(SocketAddr, SocketAddr)>,
    faults: Mutex<Faults>,
}

#[derive(Default)]
struct Faults {
    drop_next: Option<Selector>,
    dropped: usize,
    hold: Option<(Selector, Gate)>,
    delay: Duration,
    commands: Vec<Words>,
}

impl FaultProxy {
    pub(super) fn start(nodes: impl Iterator<Item = SocketAddr>) -> Self {
        let listeners: Vec<_> =
            nodes.map(|node| (node, TcpListener::bind(lab::own_address()).unwrap())).collect();
        let routes = listeners
            .iter()
            .map(|(node, listener)| (*node, listener.local_addr().unwrap()))
            .collect();
        let shared = Arc::new(Shared { routes, faults: Mutex::default() });
        for (node, listener) in listeners {
            let shared = Arc::downgrade(&shared);
            thread::spawn(move || accept(&listener, node, &shared));
        }
        Self(shared)
    }

    /// Lets the next selected command succeed in Redis, then closes the connection in place of its reply.
    pub fn drop_reply_to(&self, select: impl Fn(&[String]) -> bool + Send + 'static) {
        self.faults().drop_next = Some(Box::new(select));
    }

    /// [`FaultProxy::drop_reply_to`] the next of Weir's scripts.
    pub fn drop_next_script_reply(&self) {
        self.drop_reply_to(Self::is_script);
    }

    /// How many replies have been dropped.
    pub fn dropped(&self) -> usize {
        self.faults().dropped
    }

    /// Lets selected commands succeed in Redis, but keeps their replies, and all behind them, until the gate opens.
    pub fn hold_replies_to(&self, select: impl Fn(&[String]) -> bool + Send + 'static) -> Gate {
        let gate = Gate::new();
        self.faults().hold = Some((Box::new(select), gate.clone()));
        gate
    }

    /// Makes every round trip take at least this long.
    pub fn delay(&self, delay: Duration) {
        self.faults().delay = delay;
    }

    /// Every command that Redis has answered, with long words cut short.
    pub fn commands(&self) -> Vec<Vec<String>> {
        self.faults().commands.clone()
    }

    /// Whether a command runs a script with arguments, unlike those for the topology and the plan registry.
    pub fn is_script(words: &[String]) -> bool {
        words.iter().skip(4).any(|word| word != "-")
            && !words[3].ends_with(":plans1")
            && ["EVAL", "EVALSHA"].iter().any(|name| words[0].eq_ignore_ascii_case(name))
    }

    pub(super) fn addresses(&self) -> Vec<SocketAddr> {
        self.0.routes.iter().map(|(_, proxy)| *proxy).collect()
    }

    fn faults(&self) -> std::sync::MutexGuard<'_, Faults> {
        self.0.faults.lock().unwrap()
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        let addresses = self.addresses();
        self.0 = Arc::new(Shared { routes: Vec::new(), faults: Mutex::default() });
        // Wakes the accepting threads, which then find the proxy gone.
        addresses.into_iter().for_each(|address| drop(TcpStream::connect(address)));
    }
}

fn accept(listener: &TcpListener, node: SocketAddr, shared: &Weak<Shared>) {
    for gateway in listener.incoming().flatten() {
        let Some(shared) = shared.upgrade() else { return };
        thread::spawn(move || relay(&gateway, node, &shared));
    }
}

fn relay(gateway: &TcpStream, node: SocketAddr, shared: &Shared) -> io::Result<()> {
    let redis = &TcpStream::connect(node)?;
    gateway.set_nodelay(true)?;
    redis.set_nodelay(true)?;
    let close = || [gateway, redis].map(|socket| socket.shutdown(Shutdown::Both));
    let (sent, unanswered) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || drop((forward_commands(gateway, redis, &sent), close())));
        drop((forward_replies(redis, gateway, &unanswered, shared), close()));
    });
    Ok(())
}

fn forward_commands(
    gateway: &TcpStream,
    mut redis: &TcpStream,
    sent: &mpsc::Sender<(Instant, Words)>,
) -> io::Result<()> {
    let mut gateway = BufReader::new(gateway);
    loop {
        let (mut frame, mut words) = (Vec::new(), Vec::new());
        read_frame(&mut gateway, &mut frame, &mut words)?;
        sent.send((Instant::now(), words)).map_err(io::Error::other)?;
        redis.write_all(&frame)?;
    }
}

fn forward_replies(
    redis: &TcpStream,
    mut gateway: &TcpStream,
    unanswered: &mpsc::Receiver<(Instant, Words)>,
    shared: &Shared,
) -> io::Result<()> {
    let mut redis = BufReader::new(redis);
    loop {
        let mut reply = Vec::new();
        read_frame(&mut redis, &mut reply, &mut Vec::new())?;
        let (sent_at, words) = unanswered.recv().map_err(io::Error::other)?;
        let succeeded = !reply.starts_with(b"-");
        if !succeeded || words.first().is_some_and(|name| name.eq_ignore_ascii_case("CLUSTER")) {
            reply = readdress(reply, &shared.routes);
        }
        let mut faults = shared.faults.lock().unwrap();
        faults.commands.push(words.clone());
        if faults.drop_next.take_if(|select| succeeded && select(&words)).is_some() {
            faults.dropped += 1;
            return Ok(());
        }
        let gate = faults
            .hold
            .as_ref()
            .filter(|(select, _)| succeeded && select(&words))
            .map(|(_, gate)| gate.clone());
        let due = sent_at + faults.delay;
        drop(faults);
        gate.iter().for_each(Gate::wait);
        thread::sleep(due.saturating_duration_since(Instant::now()));
        gateway.write_all(&reply)?;
    }
}

/// Rewrites the nodes' addresses in `CLUSTER SLOTS` and in redirections, so that Envoy stays behind the proxy.
fn readdress(reply: Vec<u8>, routes: &[(SocketAddr, SocketAddr)]) -> Vec<u8> {
    let Ok(text) = str::from_utf8(&reply) else { return reply };
    let in_slots = |address: &SocketAddr| {
        let ip = address.ip().to_string();
        format!("${}\r\n{ip}\r\n:{}\r\n", ip.len(), address.port())
    };
    let rewrite = |text: String, (node, proxy): &(SocketAddr, SocketAddr)| {
        text.replace(&in_slots(node), &in_slots(proxy))
            .replace(&format!(" {node}\r\n"), &format!(" {proxy}\r\n"))
    };
    routes.iter().fold(text.to_owned(), rewrite).into_bytes()
}

/// Appends one RESP2 value to `frame`, and the start of each of its strings to `words`.
fn read_frame(input: &mut impl BufRead, frame: &mut Vec<u8>, words: &mut Words) -> io::Result<()> {
    let start = frame.len();
    if input.read_until(b'\n', frame)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let length = String::from_utf8_lossy(&frame[start + 1..]).trim().parse::<usize>();
    match (frame[start], length) {
        (b'*', Ok(items)) => (0..items).try_for_each(|_| read_frame(input, frame, words)),
        (b'$', Ok(length)) => {
            let word = frame.len();
            frame.resize(word + length + 2, 0);
            Read::read_exact(input, &mut frame[word..])?;
            words.push(String::from_utf8_lossy(&frame[word..word + length.min(256)]).into_owned());
            Ok(())
        }
        _ => Ok(()),
    }
}
