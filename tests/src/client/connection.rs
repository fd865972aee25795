//! One client connection: TCP, then perhaps the PROXY protocol and TLS, then HTTP/1.1 or HTTP/2.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::{Body, Error};
use crate::{Certificate, HOST};

/// How to connect.
#[derive(Clone, Default)]
pub(super) struct Transport {
    pub http2: bool,
    pub source: Option<IpAddr>,
    pub tls: bool,
    pub certificate: Option<Certificate>,
}

/// An open connection, and so one worker of one gateway. It closes when its last clone is dropped.
#[derive(Clone)]
pub struct Connection(Arc<Open>);

struct Open {
    sender: Sender,
    driver: JoinHandle<()>,
}

enum Sender {
    Http1(Mutex<http1::SendRequest<Body>>),
    Http2(http2::SendRequest<Body>),
}

impl Connection {
    pub(super) async fn open(target: SocketAddr, transport: &Transport) -> Result<Self, Error> {
        let mut socket = TcpStream::connect(target).await?;
        socket.set_nodelay(true)?;
        if let Some(source) = transport.source {
            let (family, target) =
                if source.is_ipv4() { ("TCP4", "127.0.0.1") } else { ("TCP6", "::1") };
            socket
                .write_all(format!("PROXY {family} {source} {target} 40000 80\r\n").as_bytes())
                .await?;
        }
        match transport.tls {
            true => {
                Self::handshake(tls(transport)?.connect(HOST.try_into()?, socket).await?, transport)
                    .await
            }
            false => Self::handshake(socket, transport).await,
        }
    }

    async fn handshake(
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        transport: &Transport,
    ) -> Result<Self, Error> {
        let socket = TokioIo::new(socket);
        let (sender, driver) = if transport.http2 {
            let (sender, driver) = http2::handshake(TokioExecutor::new(), socket).await?;
            (Sender::Http2(sender), tokio::spawn(async { drop(driver.await) }))
        } else {
            let (sender, driver) =
                http1::Builder::new().max_headers(1000).handshake(socket).await?;
            (
                Sender::Http1(Mutex::new(sender)),
                tokio::spawn(async { drop(driver.with_upgrades().await) }),
            )
        };
        Ok(Self(Arc::new(Open { sender, driver })))
    }

    pub(super) fn is_closed(&self) -> bool {
        self.0.driver.is_finished()
    }

    pub(super) fn is_http2(&self) -> bool {
        matches!(self.0.sender, Sender::Http2(_))
    }

    pub(super) async fn send(
        &self,
        request: hyper::Request<Body>,
    ) -> hyper::Result<hyper::Response<Incoming>> {
        match &self.0.sender {
            Sender::Http1(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request).await
            }
            Sender::Http2(sender) => sender.clone().send_request(request).await,
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

fn tls(transport: &Transport) -> Result<TlsConnector, Error> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&Certificate::authority().cert)?)?;
    #[expect(
        deprecated,
        reason = "test traffic needs no post-quantum keys, and ring builds quickly"
    )]
    let config = ClientConfig::builder().with_root_certificates(roots);
    let config = match &transport.certificate {
        Some(Certificate { cert, key }) => config.with_client_auth_cert(
            vec![CertificateDer::from_pem_file(cert)?],
            PrivateKeyDer::from_pem_file(key)?,
        )?,
        None => config.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}
