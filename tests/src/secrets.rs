//! Throwaway credentials: signed tokens, and certificates from a private authority.

use std::process::Command;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::{digest, hmac};

use crate::{HOST, Json, json, lab};

const JWT_SECRET: &[u8] = b"a secret that only these tests use";

/// A token with `claims` that [`crate::Bootstrap::jwt_authn`] accepts.
pub fn jwt(claims: Json) -> String {
    let parts = [json!({"alg": "HS256", "typ": "JWT"}), claims]
        .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    let signed = parts.join(".");
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, JWT_SECRET), signed.as_bytes());
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
}

/// An entry of `admin.tokens` for `secret`.
pub fn admin_token(name: &str, secret: &str, allow: &str) -> Json {
    let hash = digest::digest(&digest::SHA256, secret.as_bytes());
    let hash: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    json!({"name": name, "sha256": hash, "allow": allow})
}

pub(crate) fn jwks() -> String {
    json!({"keys": [{"kty": "oct", "alg": "HS256", "k": URL_SAFE_NO_PAD.encode(JWT_SECRET)}]})
        .to_string()
}

/// The paths of a certificate and its key, in PEM.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub cert: String,
    pub key: String,
}

impl Certificate {
    /// The authority that signs every other certificate.
    pub fn authority() -> &'static Self {
        static AUTHORITY: LazyLock<Certificate> =
            LazyLock::new(|| Certificate::self_signed("Weir test authority"));
        &AUTHORITY
    }

    /// A certificate that nobody trusts.
    pub fn self_signed(common_name: &str) -> Self {
        Self::create(common_name, &[])
    }

    /// A certificate from the authority, with alternative names such as `DNS:a.test,URI:spiffe://acme/a`.
    pub fn issue(common_name: &str, alternative_names: &str) -> Self {
        let Self { cert, key } = Self::authority();
        let names = format!("subjectAltName={alternative_names}");
        Self::create(
            common_name,
            &[
                "-CA",
                cert,
                "-CAkey",
                key,
                "-addext",
                &names,
                "-addext",
                "basicConstraints=CA:FALSE",
            ],
        )
    }

    /// The certificate of a gateway that serves TLS.
    pub(crate) fn gateway() -> &'static Self {
        static GATEWAY: LazyLock<Certificate> =
            LazyLock::new(|| Certificate::issue(HOST, &format!("DNS:{HOST}")));
        &GATEWAY
    }

    fn create(common_name: &str, args: &[&str]) -> Self {
        let dir = lab::directory("certificate");
        let [cert, key] =
            ["cert.pem", "key.pem"].map(|name| dir.join(name).to_str().unwrap().to_owned());
        lab::run(
            Command::new("openssl")
                .args([
                    "req",
                    "-x509",
                    "-nodes",
                    "-newkey",
                    "ec",
                    "-pkeyopt",
                    "ec_paramgen_curve:P-256",
                    "-days",
                    "2",
                ])
                .args(["-subj", &format!("/CN={common_name}"), "-out", &cert, "-keyout", &key])
                .args(args),
        )
        .unwrap();
        Self { cert, key }
    }
}
