//! Puts a workload's triggers to the poller. Secrets and variables are looked up each time, so a change
//! needs no restart.

use std::time::Duration;

use secrecy::{SecretSlice, SecretString};
use wakeline_core::{Label, Name, Origin, Outcome, Polled, Reading, Run, Signal, Time, Workload};
use wakeline_io::{Lookup, Query, clock};

use crate::Controller;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

impl Controller {
    pub(crate) async fn read(&self, workload: &Workload, trigger: &Label, since: Time) -> Reading {
        match self.query(workload, trigger).await {
            Ok(query) => self.parts.poller.read(&query, since).await,
            Err(cause) => Reading { began: clock::now(), outcome: Outcome::Failed(cause.into()) },
        }
    }

    pub(crate) fn is_pushed(&self, workload: &Workload, trigger: &Label) -> bool {
        let mut pushed = self.parts.trigger_types.iter().filter(|known| known.is_pushed);
        polled(workload, trigger)
            .is_some_and(|it| pushed.any(|known| known.kind == it.kind.as_str()))
    }

    /// Never returns. Polling goes on beside it, so a broken stream only makes a wake later.
    pub(crate) async fn listen(
        &self,
        workload: &Workload,
        trigger: &Label,
        report: &(dyn Fn(Reading) + Sync),
    ) {
        let mut pause = FIRST_PAUSE;
        loop {
            let began = clock::now();
            let ended = async {
                self.parts.poller.listen(&self.query(workload, trigger).await?, report).await
            }
            .await;
            if ended.is_ok() || clock::now().since(began) > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            if let (Err(cause), FIRST_PAUSE) = (&ended, pause) {
                tracing::warn!("{} hears no pushes from {trigger}: {cause}", workload.id);
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn query(&self, workload: &Workload, trigger: &Label) -> Result<Query, String> {
        let polled = polled(workload, trigger)
            .ok_or_else(|| format!("{trigger} is not a polled trigger"))?;
        let origin = self.worker(&workload.id).map(|worker| worker.view().definition.origin);
        let is_tenants = !matches!(origin, Some(Origin::Api | Origin::File(_)));
        Ok(Query { is_tenants, ..Query::new(workload, polled, self).await? })
    }
}

impl Lookup for Controller {
    fn secret(&self, namespace: &Name, name: &Label) -> Result<SecretSlice<u8>, String> {
        self.vault.get(namespace, name)
    }

    async fn variable(&self, run: &Run, name: &str) -> Result<Option<SecretString>, String> {
        self.parts.engine.variable(run, name).await.map_err(|error| error.0)
    }
}

fn polled<'w>(workload: &'w Workload, name: &Label) -> Option<&'w Polled> {
    match &workload.triggers.iter().find(|trigger| trigger.name == *name)?.signal {
        Signal::Polled(polled) => Some(polled),
        _ => None,
    }
}
