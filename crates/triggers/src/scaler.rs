//! What a type of trigger implements.

use std::hash::Hash;

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use wakeline_model::{MetricValue, TriggerType, ValidatedTrigger};

use crate::context::ScalerContext;
use crate::settings::SettingsParser;

/// In groups, since types have some in common.
pub(crate) type Keys = &'static [&'static [&'static str]];
pub(crate) type ReadResult = Result<MetricValue, String>;
/// Each says whether the trigger is active.
pub(crate) type Pushes = BoxStream<'static, Result<bool, String>>;

/// One type of trigger, as the query that it makes.
pub(crate) trait Scaler: Hash + Send + Sync + Sized + 'static {
    const KIND: &'static str;
    /// What its failures are put down to.
    const SOURCE: &'static str;
    /// All but `timeout`.
    const KEYS: Keys;
    /// See [`TriggerType`] for these.
    const LACKS: Keys = &[];
    const IS_OPEN: bool = false;
    const IS_PUSHED: bool = false;

    /// Notes each mistake in `reader` and carries on, so the result counts only if there is none.
    /// Targets go into [`ValidatedTrigger`], so that triggers which differ only in them share one query.
    fn parse(reader: &mut SettingsParser<'_>) -> (Self, ValidatedTrigger);

    /// It is dropped at the trigger's timeout.
    fn read(&self, context: &ScalerContext) -> impl Future<Output = ReadResult> + Send;

    fn subscribe(&self, _: &ScalerContext) -> impl Future<Output = Result<Pushes, String>> + Send {
        async { Err(format!("{} is not pushed", Self::KIND)) }
    }
}

/// A [`Scaler`] with its type erased.
pub(crate) trait AnyScaler: Send + Sync {
    fn fingerprint(&self, context: &ScalerContext) -> u64;
    fn read<'a>(&'a self, context: &'a ScalerContext) -> BoxFuture<'a, ReadResult>;
    fn subscribe<'a>(&'a self, context: &'a ScalerContext)
    -> BoxFuture<'a, Result<Pushes, String>>;
}

impl<Q: Scaler> AnyScaler for Q {
    fn fingerprint(&self, context: &ScalerContext) -> u64 {
        context.fingerprint(&(Q::KIND, self))
    }

    fn read<'a>(&'a self, context: &'a ScalerContext) -> BoxFuture<'a, ReadResult> {
        Box::pin(Scaler::read(self, context).map_err(|cause| format!("{}: {cause}", Q::SOURCE)))
    }

    fn subscribe<'a>(
        &'a self,
        context: &'a ScalerContext,
    ) -> BoxFuture<'a, Result<Pushes, String>> {
        Box::pin(Scaler::subscribe(self, context))
    }
}

pub(crate) struct Entry {
    pub(crate) described: TriggerType,
    pub(crate) parse: fn(&mut SettingsParser<'_>) -> Box<dyn AnyScaler>,
}

/// Called once for each type.
pub(crate) fn entry<Q: Scaler>() -> Entry {
    let described = TriggerType {
        kind: Q::KIND,
        keys: [&Q::KEYS.concat()[..], &["timeout"]].concat().leak(),
        unsupported_keys: Q::LACKS.concat().leak(),
        accepts_any_key: Q::IS_OPEN,
        is_pushed: Q::IS_PUSHED,
        check: |settings| {
            let mut reader = SettingsParser::written(settings);
            let (_, checked) = Q::parse(&mut reader);
            reader.timeout();
            if reader.errors.is_empty() { Ok(checked) } else { Err(reader.errors) }
        },
    };
    Entry { described, parse: |reader| Box::new(Q::parse(reader).0) }
}
