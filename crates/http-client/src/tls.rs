//! A client's TLS settings: the servers that it trusts, and its own certificate.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme,
    WantsVerifier,
};

#[derive(Default)]
pub struct Tls {
    /// The authorities to trust. If there are none, the system's are trusted.
    pub authorities: Vec<Pem>,
    /// The client's certificate and its key.
    pub identity: Option<(Pem, Pem)>,
    /// The name to verify in place of the URL's host.
    pub server_name: Option<String>,
    pub trust: Trust,
}

pub enum Pem {
    File(PathBuf),
    Setting { key: &'static str, text: String },
}

/// The servers that a client trusts.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Trust {
    /// Servers that the authorities have certified for their names.
    #[default]
    Named,
    /// Servers that either the authorities or the system's have certified for their names.
    NamedOrPublic,
    /// Servers that the authorities have certified for any name.
    Certified,
    Anyone,
}

impl Trust {
    pub fn unless(skips_verification: bool) -> Self {
        if skips_verification { Self::Anyone } else { Self::Named }
    }
}

pub(super) fn default_config() -> ClientConfig {
    builder().with_root_certificates(system_roots()).with_no_client_auth()
}

impl Tls {
    pub fn config(&self) -> Result<ClientConfig, String> {
        let lenient = |roots| {
            let verifier = Arc::new(AnyNameVerifier { roots, provider: provider() });
            builder().dangerous().with_custom_certificate_verifier(verifier)
        };
        let with_verifier = match self.trust {
            Trust::Named | Trust::NamedOrPublic => builder().with_root_certificates(self.roots()?),
            Trust::Certified => lenient(Some(self.roots()?)),
            Trust::Anyone => lenient(None),
        };
        let Some((certificate, key)) = &self.identity else {
            return Ok(with_verifier.with_no_client_auth());
        };
        // The parser's own message is dropped, since it may quote a line of the key.
        let private_key = PrivateKeyDer::from_pem_slice(&key.read()?)
            .map_err(|_| key.error_message("it has no unencrypted private key in PEM"))?;
        with_verifier
            .with_client_auth_cert(certificate.certificates()?, private_key)
            .map_err(|error| key.error_message(error))
    }

    fn roots(&self) -> Result<Arc<RootCertStore>, String> {
        if self.authorities.is_empty() {
            return Ok(system_roots());
        }
        let mut roots = match self.trust {
            Trust::NamedOrPublic => Arc::unwrap_or_clone(system_roots()),
            _ => RootCertStore::empty(),
        };
        for authority in &self.authorities {
            roots.add_parsable_certificates(authority.certificates()?);
        }
        Ok(roots.into())
    }

    pub fn name(&self) -> Result<Option<ServerName<'static>>, String> {
        let parse = |name: &String| {
            name.clone().try_into().map_err(|_| format!("{name} is not a server's name"))
        };
        self.server_name.as_ref().map(parse).transpose()
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, and is far less C to build")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    builder.expect("ring supports the default protocol versions")
}

fn system_roots() -> Arc<RootCertStore> {
    static ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots.into()
    });
    Arc::clone(&ROOTS)
}

impl Pem {
    fn read(&self) -> Result<Vec<u8>, String> {
        match self {
            Self::File(path) => std::fs::read(path).map_err(|error| self.error_message(error)),
            Self::Setting { text, .. } => Ok(text.clone().into()),
        }
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let all = CertificateDer::pem_slice_iter(&self.read()?).collect::<Result<Vec<_>, _>>();
        let all = all.ok().filter(|all| !all.is_empty());
        all.ok_or_else(|| self.error_message("it has no certificate in PEM"))
    }

    fn error_message(&self, cause: impl std::fmt::Display) -> String {
        match self {
            Self::File(path) => format!("cannot use {}: {cause}", path.display()),
            Self::Setting { key, .. } => format!("cannot use `{key}`: {cause}"),
        }
    }
}

/// A verifier that does not check the server's name.
#[derive(Debug)]
struct AnyNameVerifier {
    /// The trusted authorities. Without them, any certificate is accepted.
    roots: Option<Arc<RootCertStore>>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for AnyNameVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = certificate.try_into()?;
            let algorithms = self.provider.signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
