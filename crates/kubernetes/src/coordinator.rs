//! The replicas' records, in Wakeline's own namespace: one Lease for the leader, one for each, and a Secret.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use wakeline_model::{PeerId, Time};
use wakeline_platform::{Candidate, ClusterKeys, Coordinator, EngineError, clock};

use crate::api::{Error, Permit, Priority};
use crate::key::{Key, Kind};
use crate::object::StringMap;
use crate::{KubernetesEngine, spec};

const LEADER: &str = "wakeline";
const KEYS: &str = "wakeline.keys";
const REPLICA_LABEL: &str = "wakeline/replica";
/// How long the others wait. It is longer than a leader lease, so that a write which is under way can land.
const LEASE: Duration = Duration::from_secs(15);

pub struct KubernetesCoordinator {
    engine: Arc<KubernetesEngine>,
    /// The Lease's version, and since when it has been seen to have that.
    seen: Mutex<(Value, Time)>,
}

impl KubernetesCoordinator {
    pub fn new(engine: Arc<KubernetesEngine>) -> Self {
        Self { engine, seen: Mutex::default() }
    }

    async fn turn(&self) -> Permit<'_> {
        self.engine.api.turn(Priority::Assembly).await
    }

    fn key(&self, kind: Kind, name: &str) -> Key {
        Key::new(kind, &self.engine.namespaces.home, name)
    }

    fn mark(&self, replica: &PeerId) -> Key {
        self.key(Kind::Lease, &format!("{LEADER}.{replica}"))
    }

    async fn list(&self, kind: Kind, query: &str) -> Result<Vec<Value>, Error> {
        let path = format!("{}?{query}", kind.collection(&self.engine.namespaces.home));
        let mut list: Value = self.turn().await.get(&path).await?;
        Ok(serde_json::from_value(list["items"].take()).unwrap_or_default())
    }

    /// The object, which is made from `body` if there is none.
    async fn ensure(&self, key: Key, body: (&str, Value)) -> Result<Value, Error> {
        let query = format!("fieldSelector=metadata.name%3D{}", key.name);
        let collection = key.kind.collection(&key.namespace);
        if let Some(found) = self.list(key.kind.clone(), &query).await?.pop() {
            return Ok(found);
        }
        let created = self
            .turn()
            .await
            .create(&collection, &spec::object(&key, &StringMap::new(), body))
            .await;
        match created {
            Ok(_) | Err(Error::Conflict(_)) => {
                Ok(self.list(key.kind, &query).await?.pop().unwrap_or_default())
            }
            Err(error) => Err(error),
        }
    }

    async fn lease(&self) -> Result<(Value, Option<Candidate>), Error> {
        let mut lease = self.ensure(self.key(Kind::Lease, LEADER), ("spec", json!({}))).await?;
        let holder = lease["spec"]["holderIdentity"].as_str().and_then(Candidate::parse);
        Ok((lease["metadata"]["resourceVersion"].take(), holder))
    }

    /// Only over `version`.
    async fn hand_to(&self, holder: Option<&Candidate>, version: &Value) -> Result<(), Error> {
        let spec = json!({"holderIdentity": holder.map(ToString::to_string), "leaseDurationSeconds": LEASE.as_secs(), "renewTime": now()});
        let change = json!({"metadata": {"resourceVersion": version}, "spec": spec});
        self.turn().await.patch(&self.key(Kind::Lease, LEADER).path(), &change).await.map(drop)
    }
}

#[async_trait]
impl Coordinator for KubernetesCoordinator {
    async fn keys(&self, fresh: ClusterKeys) -> Result<Option<ClusterKeys>, EngineError> {
        let data =
            json!({"token": fresh.token.expose_secret(), "link": fresh.link.expose_secret()});
        let secret = self.ensure(self.key(Kind::Secret, KEYS), ("stringData", data)).await?;
        let read = |name| {
            Some(
                String::from_utf8(BASE64_STANDARD.decode(secret["data"][name].as_str()?).ok()?)
                    .ok()?
                    .into(),
            )
        };
        match (read("token"), read("link")) {
            (Some(token), Some(link)) => Ok(Some(ClusterKeys { token, link })),
            _ => Err(EngineError::permanent(format!(
                "the Secret {KEYS} is damaged; delete it, and restart all replicas"
            ))),
        }
    }

    async fn campaign(&self, me: &Candidate) -> Result<Option<Candidate>, EngineError> {
        let (version, holder) = self.lease().await?;
        let unchanged_for = {
            let mut seen = self.seen.lock();
            if seen.0 != version {
                *seen = (version.clone(), clock::now());
            }
            clock::now().since(seen.1)
        };
        if holder.as_ref().is_some_and(|holder| holder.id != me.id) && unchanged_for < LEASE {
            return Ok(holder);
        }
        match self.hand_to(Some(me), &version).await {
            Ok(()) => Ok(Some(me.clone())),
            // It may have been an earlier renewal of ours, which came late.
            Err(error @ Error::Conflict(_)) if holder.as_ref() == Some(me) => Err(error.into()),
            Err(Error::Conflict(_)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn holder(&self) -> Result<Option<Candidate>, EngineError> {
        Ok(self.lease().await?.1)
    }

    async fn resign(&self, me: &Candidate) -> Result<(), EngineError> {
        match self.lease().await? {
            (version, Some(holder)) if holder == *me => Ok(self.hand_to(None, &version).await?),
            _ => Ok(()),
        }
    }

    async fn heartbeat(&self, me: &PeerId) -> Result<(), EngineError> {
        let key = self.mark(me);
        let labels = StringMap::from([(REPLICA_LABEL.into(), me.to_string())]);
        let lease = spec::object(
            &key,
            &labels,
            ("spec", json!({"holderIdentity": me, "renewTime": now()})),
        );
        Ok(self.turn().await.apply(&key.path(), &lease).await.map(drop)?)
    }

    async fn heartbeats(&self) -> Result<Vec<(PeerId, String)>, EngineError> {
        let mark = |lease: &Value| {
            let meta = &lease["metadata"];
            Some((
                meta["labels"][REPLICA_LABEL].as_str()?.parse().ok()?,
                meta["resourceVersion"].to_string(),
            ))
        };
        Ok(self
            .list(Kind::Lease, &format!("labelSelector={REPLICA_LABEL}"))
            .await?
            .iter()
            .filter_map(mark)
            .collect())
    }

    async fn remove_peer(&self, replica: &PeerId) -> Result<(), EngineError> {
        Ok(self.turn().await.delete(&self.mark(replica).path()).await?)
    }
}

/// Only for people to read.
fn now() -> String {
    format!("{:.6}", clock::wall().timestamp())
}
