//! TLS between peers. All derive one key pair from their shared secret, and each end proves that it
//! has the private key.

use std::sync::Arc;

use ring::digest::{SHA256, digest};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};
use secrecy::{ExposeSecret, SecretString};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use wakeline_http_client::provider;

/// The bytes that precede an Ed25519 seed in PKCS #8 (RFC 8410).
const PKCS8_PREFIX: [u8; 16] =
    [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// The version of the peer protocol, negotiated by ALPN. Two peers with no version in common fail
/// the handshake, and so cannot misread each other. A peer that names no version speaks the first.
const PROTOCOL: &[u8] = b"wakeline/1";

pub(crate) struct PeerTls {
    pub(crate) acceptor: TlsAcceptor,
    pub(crate) connector: TlsConnector,
}

impl PeerTls {
    pub(crate) fn new(secret: &SecretString) -> Result<Self, Error> {
        let seed = digest(&SHA256, secret.expose_secret().as_bytes());
        let key_pair = Ed25519KeyPair::from_seed_unchecked(seed.as_ref())
            .map_err(|error| Error::General(error.to_string()))?;
        let pinned = Arc::new(PinnedKey(key_pair.public_key().as_ref().into()));
        let private_key = PrivateKeyDer::Pkcs8([&PKCS8_PREFIX, seed.as_ref()].concat().into());
        let key = CertifiedKey::new(
            vec![pinned.0.clone().into()],
            provider().key_provider.load_private_key(private_key)?,
        );
        let identity = Arc::new(SingleCertAndKey::from(key));
        let mut server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(pinned.clone())
            .with_cert_resolver(identity.clone());
        let mut client = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(pinned)
            .with_client_cert_resolver(identity);
        server.alpn_protocols = vec![PROTOCOL.into()];
        client.alpn_protocols = vec![PROTOCOL.into()];
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }
}

/// A verifier that ignores certificates, and requires the handshake to be signed by this public
/// key.
#[derive(Debug)]
struct PinnedKey(Vec<u8>);

/// Defines the methods that the client's and the server's verifier have in common.
macro_rules! signature_verification {
    () => {
        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            match UnparsedPublicKey::new(&ED25519, &self.0).verify(message, signed.signature()) {
                Ok(()) => Ok(HandshakeSignatureValid::assertion()),
                Err(_) => Err(CertificateError::BadSignature.into()),
            }
        }

        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(CertificateError::BadSignature.into())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }
    };
}

impl ServerCertVerifier for PinnedKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    signature_verification!();
}

impl ClientCertVerifier for PinnedKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    signature_verification!();
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether the handshake succeeds for the client, and whether it does for the server.
    async fn handshake(client: &TlsConnector, server: &PeerTls) -> (bool, bool) {
        let (client_io, server_io) = tokio::io::duplex(1 << 16);
        let (client, server) = tokio::join!(
            client.connect("replica".try_into().unwrap(), client_io),
            server.acceptor.accept(server_io)
        );
        (client.is_ok(), server.is_ok())
    }

    #[tokio::test]
    async fn a_peer_of_another_protocol_version_is_refused_and_one_of_the_first_release_is_not() {
        let ours = PeerTls::new(&"a".into()).unwrap();
        for (protocols, is_accepted) in [(vec![], true), (vec![b"wakeline/2".to_vec()], false)] {
            let mut theirs = ClientConfig::clone(ours.connector.config());
            theirs.alpn_protocols = protocols;
            assert_eq!(
                handshake(&Arc::new(theirs).into(), &ours).await,
                (is_accepted, is_accepted)
            );
        }
    }

    #[tokio::test]
    async fn only_peers_with_the_same_secret_are_accepted() {
        let [one, same, other] =
            ["a", "a", "b"].map(|secret| PeerTls::new(&secret.into()).unwrap());
        assert_eq!(handshake(&one.connector, &same).await, (true, true));
        assert_eq!(handshake(&one.connector, &other).await, (false, false));

        // These clients trust the server, but have another key or none.
        let mut wrong_key = ClientConfig::clone(one.connector.config());
        wrong_key.client_auth_cert_resolver =
            Arc::clone(&other.connector.config().client_auth_cert_resolver);
        let anyone = wakeline_http_client::Tls {
            trust: wakeline_http_client::Trust::Anyone,
            ..Default::default()
        };
        let mut no_key = wrong_key.clone();
        no_key.client_auth_cert_resolver = anyone.config().unwrap().client_auth_cert_resolver;
        for config in [wrong_key, no_key] {
            assert_eq!(handshake(&Arc::new(config).into(), &same).await, (true, false));
        }
    }
}
