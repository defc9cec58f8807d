//! The TLS settings, which all types share.

use std::sync::{Arc, OnceLock};

use rustls::ClientConfig;
use tokio_rustls::TlsConnector;
use wakeline_http_client::{Pem, Trust};

use crate::context::ScalerContext;
use crate::net::Stream;
use crate::settings::{self, SettingsParser};

/// The values are PEM, never paths: a trigger reads none of Wakeline's files.
#[derive(Clone, Default, Hash)]
pub(crate) struct Tls {
    pub(crate) authority: Option<String>,
    /// A certificate and its key.
    pub(crate) identity: Option<(String, String)>,
    pub(crate) trust: Trust,
}

/// For a protocol that begins in the clear, and agrees on TLS.
#[derive(Clone, Default, Hash)]
pub(crate) enum Encryption {
    #[default]
    Off,
    IfOffered(Tls),
    Required(Tls),
}

impl Encryption {
    pub(crate) fn choose(&self, is_offered: bool) -> Result<Option<&Tls>, String> {
        match (self, is_offered) {
            (Self::IfOffered(tls) | Self::Required(tls), true) => Ok(Some(tls)),
            (Self::Required(_), false) => Err("the server does not offer TLS".into()),
            _ => Ok(None),
        }
    }
}

impl Tls {
    pub(crate) const KEYS: &[&str] = &["ca", "cert", "key", "unsafeSsl"];
    pub(crate) const LACKS: &[&str] = &["keyPassword"];

    pub(crate) fn parse(reader: &mut SettingsParser<'_>) -> Self {
        Self::parse_as(reader, ["ca", "cert", "key"])
    }

    pub(crate) fn parse_as(
        reader: &mut SettingsParser<'_>,
        [ca, cert, key]: [&'static str; 3],
    ) -> Self {
        let pem = |text: &str| {
            if text.contains("-----BEGIN ") {
                Ok(text.to_owned())
            } else {
                Err("expected the text of a PEM file, not its path")
            }
        };
        let has_identity = reader.has(cert) || reader.has(key);
        Self {
            authority: reader.get(ca, pem),
            identity: has_identity.then(|| (reader.require(cert, pem), reader.require(key, pem))),
            trust: if reader.flag("unsafeSsl") { Trust::Anyone } else { Trust::NamedOrPublic },
        }
    }

    /// For a type whose TLS is off unless `switch` turns it on.
    pub(crate) fn parse_if(reader: &mut SettingsParser<'_>, switch: &'static str) -> Option<Self> {
        let is_on = reader.get(switch, |text| match text {
            "enable" | "disable" => Ok(text == "enable"),
            _ => settings::boolean(text),
        });
        if is_on == Some(true) || reader.awaits(switch) {
            return Some(Self::parse(reader));
        }
        Self::refuse(reader, &format!("`{switch}`"));
        None
    }

    /// Reports the settings, for TLS that `switch` has not turned on.
    pub(crate) fn refuse(reader: &mut SettingsParser<'_>, switch: &str) {
        let is_unsafe = reader.flag("unsafeSsl");
        for key in ["ca", "cert", "key"].into_iter().chain(is_unsafe.then_some("unsafeSsl")) {
            reader.surplus(key, format!("it has no effect unless {switch} turns TLS on"));
        }
    }

    pub(crate) fn for_client(&self) -> wakeline_http_client::Tls {
        let pem = |key, text: &String| Pem::Setting { key, text: text.clone() };
        wakeline_http_client::Tls {
            authorities: Vec::from_iter(self.authority.iter().map(|text| pem("ca", text))),
            identity: self
                .identity
                .as_ref()
                .map(|(cert, key)| (pem("cert", cert), pem("key", key))),
            server_name: None,
            trust: self.trust,
        }
    }

    /// `protocol` is what to ask for by ALPN.
    pub(crate) async fn secure(
        &self,
        context: &ScalerContext,
        stream: Stream,
        host: &str,
        protocol: Option<&str>,
    ) -> Result<Stream, String> {
        let config =
            context.get_or_create::<OnceLock<Result<Arc<ClientConfig>, String>>>(&(self, protocol));
        let config = config.get_or_init(|| {
            let mut config = self.for_client().config()?;
            config.alpn_protocols.extend(protocol.map(Vec::from));
            Ok(Arc::new(config))
        });
        let name = host.to_owned().try_into().map_err(|_| "TLS has no such name for a server")?;
        match TlsConnector::from(config.clone()?).connect(name, stream).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => Err(format!("TLS: {error}")),
        }
    }
}
