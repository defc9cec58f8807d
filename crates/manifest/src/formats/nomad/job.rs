//! A job as Nomad sees it: with what groups inherit, and with the defaults.

use std::fmt;

use wakeline_model::Diagnostic;

use super::grammar::{LABEL, LIVE};
use super::nanos::Nanos;
use crate::syntax::field::Field;
use crate::syntax::tree::Value;
use crate::syntax::values::{self, one_of};

pub(crate) struct Job<'a> {
    /// The `job` block, or the whole file for a fragment.
    pub(crate) block: Field<'a>,
    /// The job's type, or `None` if it is not known.
    pub(crate) kind: Option<JobKind>,
    pub(crate) is_fragment: bool,
    pub(crate) groups: Vec<Group<'a>>,
    /// The groups that have opted in, if this is a job that Nomad runs.
    pub(crate) adopted_groups: Option<Field<'a>>,
    /// The entries other than groups, of which there may be too many to search through for each
    /// setting.
    settings: Vec<Field<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JobKind {
    Service,
    System,
    Batch,
    SysBatch,
}

pub(crate) struct Group<'a> {
    /// The `group` block, or a task that stands directly in the job and so makes a group of its
    /// own.
    pub(crate) block: Field<'a>,
    pub(crate) tasks: Vec<Field<'a>>,
}

/// One type of block as it applies to a group or a task.
pub(crate) struct MergedBlock<'a> {
    /// The blocks that are written, innermost first.
    layers: Vec<Field<'a>>,
    /// Whether there may be a further layer that is not in the file.
    is_open: bool,
    owner: Field<'a>,
}

#[derive(Clone, Copy)]
pub(crate) struct Setting<'a, T> {
    pub(crate) key: &'static str,
    pub(crate) value: T,
    /// The field where it is written, or `None` for a default.
    pub(crate) field: Option<Field<'a>>,
}

pub(crate) fn blocks<'a>(parent: Field<'a>, kind: &'static str) -> impl Iterator<Item = Field<'a>> {
    parent.children().filter(move |child| child.key == kind)
}

pub(crate) fn label(block: Field<'_>) -> Option<&str> {
    block.children().next().filter(|first| first.key == LABEL)?.as_str()
}

impl<'a> Job<'a> {
    pub(crate) fn all(file: Field<'a>) -> Vec<Self> {
        let file = file.foreign();
        let parts = blocks(file, "group").chain(blocks(file, "task")).next();
        let jobs: Vec<_> = blocks(file, "job")
            .map(|block| Self { adopted_groups: file.get(LIVE), ..Self::new(block, false) })
            .collect();
        match parts {
            Some(piece) if jobs.is_empty() => {
                let message = "this is a piece of a job, so what it would inherit is not checked";
                piece.report_at_key(Diagnostic::note("job-fragment", "", message));
                return vec![Self::new(file, true)];
            }
            Some(piece) => piece.report_at_key(Diagnostic::error(
                "unknown-key",
                "",
                format!("`{}` belongs under `job`", piece.key),
            )),
            None => {}
        }
        jobs
    }

    fn new(block: Field<'a>, is_fragment: bool) -> Self {
        let kinds = [
            ("service", JobKind::Service),
            ("system", JobKind::System),
            ("batch", JobKind::Batch),
            ("sysbatch", JobKind::SysBatch),
        ];
        let written = block.find("type").filter(|field| field.as_str() != Some(""));
        let kind = written.map_or((!is_fragment).then_some(JobKind::Service), |field| {
            field.parse(one_of(&kinds))
        });
        let alone = blocks(block, "task").map(|task| Group { block: task, tasks: vec![task] });
        let groups = blocks(block, "group")
            .map(|block| Group { block, tasks: blocks(block, "task").collect() });
        let settings = block.children().filter(|child| {
            !["group", "task"].contains(&child.key) && !matches!(child.value(), Value::Null(_))
        });
        Self {
            block,
            kind,
            is_fragment,
            adopted_groups: None,
            groups: alone.chain(groups).collect(),
            settings: settings.collect(),
        }
    }

    pub(crate) fn find(&self, key: &str) -> Option<Field<'a>> {
        self.settings.iter().find(|setting| setting.key == key).copied()
    }

    /// Merges a group's `update`, `migrate` or `reschedule` block with its job's.
    pub(crate) fn inherited(&self, group: &Group<'a>, kind: &str) -> MergedBlock<'a> {
        // The API shows a job with no `update` as having one that is all zeros.
        let is_blank = |block: &Field<'_>| {
            ["stagger", "healthy_deadline"].iter().all(|key| block.str_at(key) == Some("0"))
        };
        let layers = [group.own(kind), self.find(kind).filter(|block| !is_blank(block))];
        MergedBlock {
            layers: layers.into_iter().flatten().collect(),
            is_open: self.is_fragment,
            owner: group.block,
        }
    }
}

impl<'a> Group<'a> {
    pub(crate) fn own(&self, key: &str) -> Option<Field<'a>> {
        if self.block.key == "group" { self.block.find(key) } else { None }
    }

    /// Returns the services of the group and of its tasks.
    pub(crate) fn services(&self) -> impl Iterator<Item = Field<'a>> {
        let own = Some(self.block).filter(|block| block.key == "group");
        own.into_iter()
            .chain(self.tasks.iter().copied())
            .flat_map(|parent| blocks(parent, "service"))
    }

    /// Returns the group's count, or `None` if it is not known.
    pub(crate) fn count(&self) -> Option<i64> {
        let written_min = self.own("scaling").and_then(|scaling| {
            if scaling.is_unknown() { Some(scaling) } else { scaling.find("min") }
        });
        self.own("count").or(written_min).map_or(Some(1), |field| field.parse(values::integer))
    }
}

impl<'a> MergedBlock<'a> {
    pub(crate) fn of(
        owner: Field<'a>,
        layers: impl IntoIterator<Item = Option<Field<'a>>>,
    ) -> Self {
        Self { layers: layers.into_iter().flatten().collect(), is_open: false, owner }
    }

    /// Returns a setting, or `None` if it is not known or has been reported as invalid.
    pub(crate) fn get<T>(
        &self,
        key: &'static str,
        default: T,
        read: impl FnOnce(Field<'a>) -> Option<T>,
    ) -> Option<Setting<'a, T>> {
        let written = self
            .layers
            .iter()
            .find_map(|layer| if layer.is_unknown() { Some(*layer) } else { layer.find(key) });
        match written {
            Some(field) => Some(Setting { key, value: read(field)?, field: Some(field) }),
            None => (!self.is_open).then_some(Setting { key, value: default, field: None }),
        }
    }

    pub(crate) fn duration(
        &self,
        key: &'static str,
        default_seconds: i128,
    ) -> Option<Setting<'a, Nanos>> {
        self.get(key, Nanos::seconds(default_seconds), Nanos::read)
    }

    pub(crate) fn integer(&self, key: &'static str, default: i64) -> Option<Setting<'a, i64>> {
        self.get(key, default, |field| field.parse(values::integer))
    }

    pub(crate) fn flag(&self, key: &'static str, default: bool) -> Option<Setting<'a, bool>> {
        self.get(key, default, |field| field.parse(values::boolean))
    }

    pub(crate) fn word(&self, key: &'static str, default: &'a str) -> Option<Setting<'a, &'a str>> {
        self.get(key, default, Field::text)
    }

    pub(crate) fn is_written(&self) -> bool {
        self.layers.iter().any(|layer| !layer.is_unknown())
    }

    /// Returns the first of `candidates` that is written, or else the block.
    pub(crate) fn field_to_report(&self, candidates: &[Option<Field<'a>>]) -> Field<'a> {
        candidates.iter().flatten().chain(&self.layers).next().copied().unwrap_or(self.owner)
    }

    /// Reports an error where [`Self::field_to_report`] points.
    pub(crate) fn reject(&self, code: &'static str, at: &[Option<Field<'a>>], message: String) {
        self.field_to_report(at).report(Diagnostic::error(code, "", message));
    }
}

impl<T: fmt::Display> fmt::Display for Setting<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ({}{})",
            self.key,
            self.value,
            if self.field.is_some() { "" } else { " by default" }
        )
    }
}
