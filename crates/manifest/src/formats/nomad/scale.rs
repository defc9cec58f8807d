//! Reads a group's `count` and `scaling` block.

use std::time::Duration;

use wakeline_model::{Pause, Scale, Signal};

use super::job::Group;
use super::policy::{self, ScalingContext};
use crate::draft::SourceMap;
use crate::syntax::field::Field;
use crate::syntax::values::{self, MAX_INSTANCES};
use crate::triggers::Triggers;

/// Reads a number of instances. The lints report a value that is not a count, so this reports only
/// one that is unknown or too large.
fn instance_count(field: Option<Field<'_>>) -> Option<u32> {
    let field = field.filter(|field| field.as_str().is_some() || field.is_unknown())?.lenient();
    let count = values::integer(field.text()?).ok()?;
    if count > MAX_INSTANCES.into() {
        let message = format!("Wakeline runs at most {MAX_INSTANCES} instances of a workload");
        field.report_cannot_run("unsupported", message, "lower it");
    }
    Some(count.clamp(0, MAX_INSTANCES.into()) as u32)
}

pub(super) fn read<'a>(
    group: &Group<'a>,
    context: &ScalingContext<'_, 'a>,
    source_map: &mut SourceMap<'a>,
    triggers: &mut Triggers<'a>,
) -> Scale {
    let ScalingContext { is_routed, is_tagged, .. } = *context;
    let scaling = group.own("scaling").map(Field::lenient);
    let written_min = instance_count(
        source_map.record("scale.min", scaling.and_then(|scaling| scaling.find("min"))),
    );
    let count = instance_count(group.own("count")).or(written_min).unwrap_or(1);
    let on_nomad = group.block.diagnostics().is_for_nomad();
    let Some(scaling) = scaling else {
        // With no `scaling` block and no tags, the count is left to the job's owner.
        if on_nomad && !is_tagged {
            return Scale { max: MAX_INSTANCES, pause: Some(Pause::Here), ..Scale::default() };
        }
        return Scale {
            min: if is_tagged { 0 } else { count },
            max: count.max(1),
            pause: (count == 0 && !is_tagged).then_some(Pause::At(0)),
            ..Scale::default()
        };
    };
    let min = written_min.unwrap_or(count);
    let max = instance_count(source_map.record("scale.max", scaling.find("max"))).unwrap_or(count);
    let mut scale = Scale { min, max: max.max(min).max(1), ..Scale::default() };
    scale.initial = Some(count.min(scale.max)).filter(|count| *count > min);

    // Tags take over from a policy that is switched off.
    let is_off = scaling.pick("enabled", values::boolean) == Some(false);
    let policy = scaling
        .find("policy")
        .filter(|policy| policy.entries().next().is_some() && !(is_off && is_tagged));
    match policy {
        Some(policy) => policy::read(policy, context, &mut scale, triggers),
        // Someone scales it by hand.
        None if !is_routed && !is_tagged => scale.pause = Some(Pause::Here),
        None => {}
    }
    if (is_off && !is_tagged) || max == 0 {
        scale.pause = Some(if max == 0 { Pause::At(0) } else { Pause::Here });
    }
    // On Nomad the block's `min` still applies, and `status` then says that it forbids sleep.
    if on_nomad && context.is_meant_to_sleep {
        scale.min = 0;
    }
    scale.always_awake = scale.min > 0 && policy.is_some();
    // A policy has no idle time of its own, and what it does not measure needs one.
    if policy.is_some()
        && !is_routed
        && triggers.signals().all(|signal| !matches!(signal, Signal::Resource { .. }))
    {
        scale.idle = Duration::ZERO;
    }
    scale
}
