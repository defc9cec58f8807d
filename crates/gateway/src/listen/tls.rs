//! The certificates that are served, and which of them a client gets.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;
use wakeline_http_client::provider;

#[derive(Clone, Debug)]
pub struct Certificate {
    pub names: Vec<String>,
    key: Arc<CertifiedKey>,
}

#[derive(Debug, Default)]
pub struct Certificates(RwLock<Table>);

#[derive(Debug, Default)]
struct Table {
    /// A wildcard certificate is listed under its own spelling, such as `*.example.com`.
    by_name: HashMap<String, Arc<CertifiedKey>>,
    first: Option<Arc<CertifiedKey>>,
}

impl Certificate {
    /// Reads a chain, leaf first, and its key from `pem`. The error quotes no part of it.
    pub fn read(pem: &[u8]) -> Result<Self, &'static str> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
        let chain = chain.map_err(|_| "it is not valid PEM")?;
        let leaf =
            webpki::EndEntityCert::try_from(chain.first().ok_or("it has no certificate in PEM")?);
        let leaf = leaf.map_err(|_| "its first certificate cannot be read")?;
        let names = leaf.valid_dns_names().map(str::to_ascii_lowercase).collect();
        let key = PrivateKeyDer::from_pem_slice(pem)
            .map_err(|_| "it has no key, or only an encrypted one")?;
        match CertifiedKey::from_der(chain, key, &provider()) {
            Ok(key) => Ok(Self { names, key: key.into() }),
            Err(rustls::Error::InconsistentKeys(_)) => {
                Err("the key is not that of its first certificate")
            }
            Err(_) => Err("its key is not RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519"),
        }
    }
}

impl Certificates {
    /// Replaces all certificates. The earlier one wins a name that two have, and the first serves
    /// every name that none has.
    pub fn replace(&self, certificates: &[Certificate]) {
        let named = certificates.iter().rev().flat_map(|certificate| {
            certificate.names.iter().map(|name| (name.clone(), Arc::clone(&certificate.key)))
        });
        *self.0.write() = Table {
            by_name: named.collect(),
            first: certificates.first().map(|certificate| Arc::clone(&certificate.key)),
        };
    }

    /// Returns an acceptor that offers `protocols` by ALPN, and follows later replacements.
    pub fn acceptor(self: &Arc<Self>, protocols: &[&str]) -> TlsAcceptor {
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.expect("ring supports the default protocol versions");
        let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::clone(self) as _);
        config.alpn_protocols =
            protocols.iter().map(|protocol| protocol.as_bytes().into()).collect();
        Arc::new(config).into()
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let table = self.0.read();
        let name = hello.server_name().unwrap_or_default();
        let by_wildcard = || table.by_name.get(&format!("*.{}", name.split_once('.')?.1));
        table.by_name.get(name).or_else(by_wildcard).or(table.first.as_ref()).cloned()
    }
}
