//! `postgresql`: the number that a query gives.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};
use tokio_util::task::AbortOnDropHandle;
use wakeline_http_client::{Trust, root_cause};
use wakeline_model::{MetricValue, ValidatedTrigger};

use crate::address::{self, Address};
use crate::azure::WorkloadIdentity;
use crate::context::ScalerContext;
use crate::libpq::{self, Parameters};
use crate::net::{self, Stream};
use crate::scaler::{Keys, ReadResult, Scaler};
use crate::settings::{self, Parsed, SettingsParser};
use crate::tls::{Encryption, Tls};
use crate::{pool, sql};

/// Of the public, American and Chinese clouds.
const AZURE_DOMAINS: &[&str] = &[
    "postgres.database.azure.com",
    "postgres.database.usgovcloudapi.net",
    "postgres.database.chinacloudapi.cn",
];
/// Each key, and what a connection string calls it.
const PARTS: [(&str, &str); 6] = [
    ("host", "host"),
    ("port", "port"),
    ("userName", "user"),
    ("password", "password"),
    ("dbName", "dbname"),
    ("sslmode", "sslmode"),
];
const SCOPE: &str = "https://ossrdbms-aad.database.windows.net/.default";
/// A length, and the code that asks for TLS.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
/// Parameters that only tune a client.
const NO_EFFECT: &str = "connect_timeout keepalives keepalives_idle keepalives_interval keepalives_count tcp_user_timeout \
    gssencmode sslsni sslcompression sslnegotiation load_balance_hosts fallback_application_name default_query_exec_mode \
    statement_cache_capacity description_cache_capacity pgbouncer";

#[derive(Hash)]
pub(crate) struct PostgreSql {
    server: Server,
    query: String,
}

#[derive(Default, Hash)]
struct Server {
    /// The first that lets us in is used.
    addresses: Vec<Address>,
    user: String,
    password: String,
    identity: Option<WorkloadIdentity>,
    database: String,
    application: String,
    /// For the server, as on its command line.
    options: String,
    encryption: Encryption,
    /// What the session has to be, if that matters.
    is_read_only: Option<bool>,
}

struct Connection {
    client: Client,
    driver: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
    /// To cancel a query by.
    way: Arc<(Address, Encryption)>,
}

impl Scaler for PostgreSql {
    const KIND: &'static str = "postgresql";
    const SOURCE: &'static str = "PostgreSQL";
    const KEYS: Keys = &[
        &["query", "targetQueryValue", "activationTargetQueryValue", "connection"],
        &["host", "port", "userName", "password", "dbName", "sslmode"],
        WorkloadIdentity::KEYS,
        Tls::KEYS,
    ];
    const LACKS: Keys = &[Tls::LACKS];

    fn parse(reader: &mut SettingsParser<'_>) -> (Self, ValidatedTrigger) {
        let scaler =
            Self { server: Server::parse(reader), query: reader.require("query", settings::text) };
        let target = reader.target("targetQueryValue", None, "activationTargetQueryValue");
        (scaler, ValidatedTrigger { target, includes_in_progress: true, works_at_zero: true })
    }

    async fn read(&self, context: &ScalerContext) -> ReadResult {
        pool::with(context, &self.server, |connection| async move {
            let token = connection.client.cancel_token();
            let way = Arc::clone(&connection.way);
            let cancel = async move {
                let stream =
                    open(&ScalerContext::new(Default::default()), &way.0, &way.1).await.ok()?;
                token.cancel_query_raw(stream, NoTls).await.ok()
            };
            // With no prepared statement, so that it passes through any pooler.
            let messages =
                match sql::cancelling(connection.client.simple_query(&self.query), cancel).await {
                    Ok(messages) => messages,
                    // Only the driver knows why.
                    Err(error) if error.is_closed() => {
                        return Err(explain(
                            connection.driver.await.ok().and_then(Result::err).unwrap_or(error),
                        ));
                    }
                    Err(error) => return Err(explain(error)),
                };
            Ok((connection, MetricValue::Value(sql::number(first_row(&messages))?)))
        })
        .await
    }
}

impl Server {
    fn parse(reader: &mut SettingsParser<'_>) -> Self {
        let keys = PARTS.map(|(key, _)| key);
        let (key, parameters) =
            if reader.has("connection") || !keys.iter().any(|key| reader.has(key)) {
                reader.displace(&keys, "connection");
                ("connection", reader.require("connection", |text| libpq::parse(text).map(Some)))
            } else {
                let is_whole = ["host", "userName"]
                    .map(|key| !reader.require(key, settings::text).is_empty())
                    == [true; 2];
                reader.get("port", |text| settings::list(text, address::port));
                let given = PARTS.into_iter().filter_map(|(key, name)| {
                    Some((name.to_owned(), reader.get(key, settings::text)?))
                });
                let parameters = given.collect();
                ("host", Some(parameters).filter(|_| is_whole && reader.errors.is_empty()))
            };
        let tls = Tls::parse(reader);
        let identity = WorkloadIdentity::parse(reader);
        let server = parameters.and_then(|parameters| {
            Self::from_parameters(parameters, tls).map_err(|why| reader.object(key, why)).ok()
        });
        let server = Self { identity, ..server.unwrap_or_default() };
        for address in server.addresses.iter().filter(|_| server.identity.is_some()) {
            crate::identity::confine(reader, key, &address.host, AZURE_DOMAINS);
        }
        reader.hidden.push(server.password.clone());
        server
    }

    fn from_parameters(mut parameters: Parameters, tls: Tls) -> Parsed<Self> {
        parameters.retain(|name, _| !NO_EFFECT.split(' ').any(|ignored| ignored == name));
        let mut take = |name| parameters.remove(name);
        let hosts = settings::list(&take("host").ok_or("it has no host")?, address::host)?;
        let ports =
            take("port").map_or(Ok(vec![5432]), |text| settings::list(&text, address::port))?;
        let user = take("user").ok_or("it has no user")?;
        // As in libpq, an authority that is given is also checked against.
        let least = if tls.authority.is_some() { Trust::Certified } else { Trust::Anyone };
        let trusting = |trust| Tls {
            trust: if tls.trust == Trust::Anyone { tls.trust } else { trust },
            ..tls.clone()
        };
        let encryption = match take("sslmode").as_deref() {
            Some("disable") => Encryption::Off,
            None if tls.authority.is_some() => Encryption::Required(tls.clone()),
            None | Some("allow" | "prefer") => Encryption::IfOffered(trusting(least)),
            Some("require") => Encryption::Required(trusting(least)),
            Some("verify-ca") if tls.authority.is_some() => Encryption::Required(trusting(least)),
            Some("verify-ca" | "verify-full") => Encryption::Required(tls.clone()),
            Some(_) => {
                return Err("sslmode is disable, allow, prefer, require, verify-ca or verify-full");
            }
        };
        let mut server = Self {
            addresses: hosts
                .into_iter()
                .zip(ports.iter().cycle())
                .map(|(host, &port)| Address { host, port })
                .collect(),
            password: take("password").unwrap_or_default(),
            identity: None,
            is_read_only: None,
            database: take("dbname").unwrap_or_else(|| user.clone()),
            application: take("application_name").unwrap_or("wakeline".into()),
            options: take("options").unwrap_or_default(),
            user,
            encryption,
        };
        for (name, value) in parameters {
            match (name.as_str(), value.as_str()) {
                ("target_session_attrs", "any" | "prefer-standby")
                | ("channel_binding", "disable" | "prefer")
                | ("sslrootcert", "system") => {}
                ("target_session_attrs", "read-write" | "primary") => {
                    server.is_read_only = Some(false)
                }
                ("target_session_attrs", "read-only" | "standby") => {
                    server.is_read_only = Some(true)
                }
                (
                    "sslrootcert" | "sslcert" | "sslkey" | "sslpassword" | "sslcrl" | "passfile"
                    | "service",
                    _,
                ) => {
                    return Err("it may name no file; use the keys ca, cert, key and password");
                }
                ("channel_binding" | "require_auth" | "hostaddr", _) => {
                    return Err("channel_binding, require_auth and hostaddr are not supported");
                }
                _ => {
                    server.options +=
                        &format!(" -c {name}={}", value.replace('\\', r"\\").replace(' ', r"\ "))
                }
            }
        }
        Ok(server)
    }

    async fn log_in(
        &self,
        context: &ScalerContext,
        address: &Address,
        config: &Config,
    ) -> Result<Connection, String> {
        let stream = open(context, address, &self.encryption).await?;
        let (client, driver) = config.connect_raw(stream, NoTls).await.map_err(explain)?;
        let way = Arc::new((address.clone(), self.encryption.clone()));
        let driver = AbortOnDropHandle::new(tokio::spawn(driver));
        if let Some(wanted) = self.is_read_only {
            let row = first_row(
                &client.simple_query("SHOW transaction_read_only").await.map_err(explain)?,
            );
            if (row == Some(vec![Some("on".into())])) != wanted {
                return Err("no host is of the kind that target_session_attrs asks for".into());
            }
        }
        Ok(Connection { client, driver, way })
    }
}

impl pool::Server for Server {
    type Connection = Connection;

    async fn connect(&self, context: &ScalerContext) -> Result<Connection, String> {
        let mut config = Config::new();
        config.user(&self.user).dbname(&self.database).application_name(&self.application);
        match &self.identity {
            Some(identity) => config.password(identity.token(context, SCOPE).await?),
            None => config.password(&self.password),
        };
        if !self.options.is_empty() {
            config.options(&self.options);
        }
        let mut outcome = Err(String::new());
        for address in &self.addresses {
            outcome = self.log_in(context, address, &config).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}

async fn open(
    context: &ScalerContext,
    address: &Address,
    encryption: &Encryption,
) -> Result<Stream, String> {
    let mut stream = net::dial(address).await?;
    if matches!(encryption, Encryption::Off) {
        return Ok(stream);
    }
    stream.write_all(&SSL_REQUEST).await.map_err(net::broken)?;
    let tls = match stream.read_u8().await.map_err(net::broken)? {
        answer @ (b'S' | b'N') => encryption.choose(answer == b'S')?,
        _ => return Err("the answer is not PostgreSQL's".into()),
    };
    match tls {
        Some(tls) => tls.secure(context, stream, &address.host, None).await,
        None => Ok(stream),
    }
}

fn explain(error: tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| root_cause(&error), |error| error.message().to_owned())
}

fn first_row(messages: &[SimpleQueryMessage]) -> Option<Vec<Option<String>>> {
    messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|index| Some(row.try_get(index).ok()??.to_owned())).collect())
        }
        _ => None,
    })
}
