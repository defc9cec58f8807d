//! Puts a workload's triggers to the poller. Secrets and variables are looked up each time, so a change
//! needs no restart.

use std::time::Duration;

use secrecy::{SecretSlice, SecretString};
use wakeline_model::{
    Ident, MetricValue, Name, Origin, Polled, Reading, Run, Signal, Time, Workload,
};
use wakeline_platform::{Query, SecretResolver, clock};

use crate::Controller;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);

impl Controller {
    pub(crate) async fn read(&self, workload: &Workload, trigger: &Ident, since: Time) -> Reading {
        match self.query(workload, trigger).await {
            Ok(query) => self.deps.poller.read(&query, since).await,
            Err(cause) => {
                Reading { began: clock::now(), result: MetricValue::Failed(cause.into()) }
            }
        }
    }

    pub(crate) fn is_pushed(&self, workload: &Workload, trigger: &Ident) -> bool {
        let mut pushed = self.deps.trigger_types.iter().filter(|known| known.is_pushed);
        polled(workload, trigger)
            .is_some_and(|polled| pushed.any(|known| known.kind == polled.kind.as_str()))
    }

    /// Never returns. Polling goes on beside it, so a broken stream only makes a wake later.
    pub(crate) async fn listen(
        &self,
        workload: &Workload,
        trigger: &Ident,
        report: &(dyn Fn(Reading) + Sync),
    ) {
        let mut pause = FIRST_PAUSE;
        loop {
            let began = clock::now();
            let ended = async {
                self.deps.poller.listen(&self.query(workload, trigger).await?, report).await
            }
            .await;
            if ended.is_ok() || clock::now().since(began) > MAX_PAUSE {
                pause = FIRST_PAUSE;
            }
            if let (Err(cause), FIRST_PAUSE) = (&ended, pause) {
                tracing::warn!("{} hears no pushes from {trigger}: {cause}", workload.id);
            }
            tokio::time::sleep(pause).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }

    async fn query(&self, workload: &Workload, trigger: &Ident) -> Result<Query, String> {
        let polled = polled(workload, trigger)
            .ok_or_else(|| format!("{trigger} is not a polled trigger"))?;
        let origin =
            self.reconciler(&workload.id).map(|reconciler| reconciler.view().definition.origin);
        let is_from_tenant = !matches!(origin, Some(Origin::Api | Origin::File(_)));
        Ok(Query { is_from_tenant, ..Query::new(workload, polled, self).await? })
    }
}

impl SecretResolver for Controller {
    fn secret(&self, namespace: &Name, name: &Ident) -> Result<SecretSlice<u8>, String> {
        self.secret_store.get(namespace, name)
    }

    async fn variable(&self, run: &Run, name: &str) -> Result<Option<SecretString>, String> {
        self.deps.engine.variable(run, name).await.map_err(|error| error.message)
    }
}

fn polled<'w>(workload: &'w Workload, name: &Ident) -> Option<&'w Polled> {
    match &workload.triggers.iter().find(|trigger| trigger.name == *name)?.signal {
        Signal::Polled(polled) => Some(polled),
        _ => None,
    }
}
