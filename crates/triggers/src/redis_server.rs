//! The settings that all Redis triggers have, and one connection to each server.

use std::sync::Arc;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, FromRedisValue, IntoConnectionInfo,
    RedisConnectionInfo, RedisResult,
};

use crate::hub::Recent;
use crate::settings::{self, Parsed, Reader};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Server {
    host: String,
    port: u16,
    tls: bool,
    username: Option<String>,
    password: Option<String>,
    database: u16,
}

pub(crate) type Servers = Recent<Server, Arc<tokio::sync::Mutex<Option<MultiplexedConnection>>>>;

impl Server {
    pub(crate) const LACKS: &[&str] = &["unsafeSsl", "ca", "cert", "Cert", "key", "keyPassword"];

    pub(crate) fn parse(reader: &mut Reader<'_>) -> Self {
        let (host, port) = if reader.has("host") && !reader.has("address") {
            (reader.require("host", settings::text), reader.require("port", port))
        } else {
            for key in ["host", "port"] {
                if reader.has(key) && reader.has("address") {
                    reader.surplus(key, "`address` is written too; keep one of them");
                }
            }
            reader.require("address", address)
        };
        let database =
            reader.get("databaseIndex", |text| text.parse().map_err(|_| "expected a whole number"));
        Self {
            host,
            port,
            tls: reader.get("enableTLS", settings::boolean).unwrap_or(false),
            username: reader.get("username", settings::text),
            password: reader.get("password", settings::text),
            database: database.unwrap_or(0),
        }
    }

    pub(crate) async fn ask<T: FromRedisValue>(
        &self,
        servers: &Servers,
        command: &Cmd,
    ) -> Result<T, String> {
        let slot = servers.get(self.clone());
        let mut reused = true;
        loop {
            let mut connection = {
                let mut slot = slot.lock().await;
                match &*slot {
                    Some(connection) => connection.clone(),
                    None => {
                        reused = false;
                        let connected = self.connect().await;
                        slot.insert(
                            connected
                                .map_err(|error| format!("cannot connect to Redis: {error}"))?,
                        )
                        .clone()
                    }
                }
            };
            let suspicion = Suspicion(Some(&slot));
            match command.query_async(&mut connection).await {
                // The server may have restarted since the last read, which is no outage.
                Err(error) if error.is_unrecoverable_error() && std::mem::take(&mut reused) => {}
                Err(error) if error.is_unrecoverable_error() => {
                    return Err(format!("Redis: {error}"));
                }
                answer => {
                    suspicion.lift();
                    return answer.map_err(|error| format!("Redis: {error}"));
                }
            }
        }
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let (host, port) = (self.host.clone(), self.port);
        let address = match self.tls {
            true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            false => ConnectionAddr::Tcp(host, port),
        };
        let mut login = RedisConnectionInfo::default().set_db(self.database.into());
        if let Some(username) = &self.username {
            login = login.set_username(username);
        }
        if let Some(password) = &self.password {
            login = login.set_password(password);
        }
        // The whole read has one timeout already.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let client =
            redis::Client::open(address.into_connection_info()?.set_redis_settings(login))?;
        client.get_multiplexed_async_connection_with_config(&config).await
    }
}

/// Gives up a connection on which a command broke, or timed out and was dropped.
struct Suspicion<'a>(Option<&'a tokio::sync::Mutex<Option<MultiplexedConnection>>>);

impl Suspicion<'_> {
    fn lift(mut self) {
        self.0 = None;
    }
}

impl Drop for Suspicion<'_> {
    fn drop(&mut self) {
        // If it is locked for long, someone is connecting anew already.
        if let Some(Ok(mut slot)) = self.0.map(tokio::sync::Mutex::try_lock) {
            *slot = None;
        }
    }
}

fn port(text: &str) -> Parsed<u16> {
    text.parse().ok().filter(|port| *port > 0).ok_or("expected a port from 1 to 65535")
}

fn address(text: &str) -> Parsed<(String, u16)> {
    let parts =
        text.rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains(['/', '@']));
    let (host, number) = parts.ok_or("expected host:port, with no scheme or password")?;
    Ok((host.trim_matches(['[', ']']).to_owned(), port(number)?))
}
