//! The Redis client, which keeps one connection to each server, and the settings that all Redis
//! triggers share.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, RedisConnectionInfo, RedisResult};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::address::Address;
use crate::clients::tls::{self, Tls};
use crate::context::ScalerContext;
use crate::settings::{self, SettingsParser};

#[derive(Hash)]
pub(crate) struct Server {
    address: Address,
    tls: Option<Tls>,
    username: Option<String>,
    password: Option<String>,
    database: u16,
}

struct Connection {
    commands: MultiplexedConnection,
    /// It is cancelled when the driver has ended.
    closed: CancellationToken,
    _driver: AbortOnDropHandle<()>,
}

impl Connection {
    /// A command that is queued just as the driver ends is never answered, so that end is watched.
    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        let mut commands = self.commands.clone();
        tokio::select! {
            biased;
            result = command.query_async(&mut commands) => result,
            () = self.closed.cancelled() => Err(io::Error::from(io::ErrorKind::BrokenPipe).into()),
        }
    }
}

#[derive(Default)]
struct Slot {
    connection: Mutex<Option<Arc<Connection>>>,
    connecting: tokio::sync::Mutex<()>,
}

impl Server {
    pub(crate) const KEYS: &[&str] =
        &["address", "host", "port", "username", "password", "databaseIndex", "enableTLS"];

    pub(crate) fn parse(parser: &mut SettingsParser<'_>) -> Self {
        let address = if parser.has("host") && !parser.has("address") {
            Address::from_keys(parser)
        } else {
            if parser.has("address") {
                parser.report_overridden(&["host", "port"], "address");
            }
            parser.require("address", Address::parse)
        };
        let database =
            parser.get("databaseIndex", |text| text.parse().map_err(|_| "expected a whole number"));
        Self {
            address,
            tls: Tls::parse_if(parser, "enableTLS"),
            username: parser.get("username", settings::text),
            password: parser.secret("password"),
            database: database.unwrap_or(0),
        }
    }

    pub(crate) async fn read<T: FromRedisValue>(
        &self,
        context: &ScalerContext,
        command: &Cmd,
    ) -> Result<T, String> {
        let slot = context.get_or_create::<Slot>(self);
        let mut may_be_stale = true;
        loop {
            let connection = {
                let _connecting = slot.connecting.lock().await;
                let cached = slot.connection.lock().clone();
                match cached {
                    Some(connection) => connection,
                    None => {
                        may_be_stale = false;
                        let connection = Arc::new(self.connect(context).await?);
                        Arc::clone(slot.connection.lock().insert(connection))
                    }
                }
            };
            let mut guard = PoisonGuard(Some((&slot, &connection)));
            match connection.query(command).await {
                Err(error) if error.is_unrecoverable_error() => {
                    if !may_be_stale {
                        return Err(error.to_string());
                    }
                    // The server may have restarted since the last read, which is no outage.
                    may_be_stale = false;
                }
                result => {
                    guard.0 = None;
                    return result.map_err(|error| error.to_string());
                }
            }
        }
    }

    async fn connect(&self, context: &ScalerContext) -> Result<Connection, String> {
        let stream = tls::connect(context, &self.address, self.tls.as_ref()).await?;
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
        let opened = MultiplexedConnection::new_with_config(&login, stream, config).await;
        let (commands, driver) = opened.map_err(|error| error.to_string())?;
        let closed = CancellationToken::new();
        let guard = closed.clone().drop_guard();
        let driver = tokio::spawn(async move {
            let _guard = guard;
            driver.await;
        });
        Ok(Connection { commands, closed, _driver: AbortOnDropHandle::new(driver) })
    }
}

/// A guard that discards a connection on which a command broke, or timed out and was dropped.
struct PoisonGuard<'a>(Option<(&'a Slot, &'a Arc<Connection>)>);

impl Drop for PoisonGuard<'_> {
    fn drop(&mut self) {
        if let Some((slot, poisoned)) = self.0 {
            slot.connection.lock().take_if(|cached| Arc::ptr_eq(cached, poisoned));
        }
    }
}
