//! A job as Nomad sees it: with what groups inherit, and with the defaults.

use std::fmt;

use super::{LABEL, Nanos};
use crate::field::Field;
use crate::tree::Value;
use crate::values::{self, one_of};

pub(crate) struct Job<'a> {
    /// For a piece of a job, the file.
    pub(crate) block: Field<'a>,
    /// `None` if it is not known.
    pub(crate) kind: Option<JobKind>,
    pub(crate) is_piece: bool,
    pub(crate) groups: Vec<Group<'a>>,
    /// For a job as Nomad runs it, the groups that have opted in.
    pub(crate) adopted_groups: Option<Field<'a>>,
    /// All but the groups, of which there may be too many to search through for each.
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
    /// For a task that stands right in the job, and so makes a group of its own, that task.
    pub(crate) block: Field<'a>,
    pub(crate) tasks: Vec<Field<'a>>,
}

/// One type of block as it applies to a group or a task.
pub(crate) struct Merged<'a> {
    /// The innermost first.
    layers: Vec<Field<'a>>,
    /// Whether there may be a further layer that is not in the file.
    is_open: bool,
    owner: Field<'a>,
}

#[derive(Clone, Copy)]
pub(crate) struct Setting<'a, T> {
    pub(crate) key: &'static str,
    pub(crate) value: T,
    /// `None` for a default.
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
        let pieces = blocks(file, "group").chain(blocks(file, "task")).next();
        let jobs: Vec<_> = blocks(file, "job")
            .map(|block| Self { adopted_groups: file.get(super::LIVE), ..Self::new(block, false) })
            .collect();
        match pieces {
            Some(piece) if jobs.is_empty() => {
                let message = "this is a piece of a job, so what it would inherit is not checked";
                piece.object_to_key(wakeline_model::Diagnostic::note("job-fragment", "", message));
                return vec![Self::new(file, true)];
            }
            Some(piece) => piece.object_to_key(wakeline_model::Diagnostic::error(
                "unknown-key",
                "",
                format!("`{}` belongs under `job`", piece.key),
            )),
            None => {}
        }
        jobs
    }

    fn new(block: Field<'a>, is_piece: bool) -> Self {
        let kinds = [
            ("service", JobKind::Service),
            ("system", JobKind::System),
            ("batch", JobKind::Batch),
            ("sysbatch", JobKind::SysBatch),
        ];
        let written = block.find("type").filter(|field| field.as_str() != Some(""));
        let kind = written
            .map_or((!is_piece).then_some(JobKind::Service), |field| field.parse(one_of(&kinds)));
        let alone = blocks(block, "task").map(|task| Group { block: task, tasks: vec![task] });
        let groups = blocks(block, "group")
            .map(|block| Group { block, tasks: blocks(block, "task").collect() });
        let settings = block.children().filter(|child| {
            !["group", "task"].contains(&child.key) && !matches!(child.value(), Value::Null(_))
        });
        Self {
            block,
            kind,
            is_piece,
            adopted_groups: None,
            groups: alone.chain(groups).collect(),
            settings: settings.collect(),
        }
    }

    pub(crate) fn find(&self, key: &str) -> Option<Field<'a>> {
        self.settings.iter().find(|setting| setting.key == key).copied()
    }

    /// `update`, `migrate` or `reschedule`.
    pub(crate) fn inherited(&self, group: &Group<'a>, kind: &str) -> Merged<'a> {
        // The API shows a job with no `update` as having one that is all zeros.
        let is_blank = |block: &Field<'_>| {
            ["stagger", "healthy_deadline"].iter().all(|key| block.str_at(key) == Some("0"))
        };
        let layers = [group.own(kind), self.find(kind).filter(|block| !is_blank(block))];
        Merged {
            layers: layers.into_iter().flatten().collect(),
            is_open: self.is_piece,
            owner: group.block,
        }
    }
}

impl<'a> Group<'a> {
    pub(crate) fn own(&self, key: &str) -> Option<Field<'a>> {
        self.block.find(key).filter(|_| self.block.key == "group")
    }

    /// Its own, and its tasks'.
    pub(crate) fn services(&self) -> impl Iterator<Item = Field<'a>> {
        let own = Some(self.block).filter(|block| block.key == "group");
        own.into_iter()
            .chain(self.tasks.iter().copied())
            .flat_map(|parent| blocks(parent, "service"))
    }

    /// `None` if it is not known.
    pub(crate) fn count(&self) -> Option<i64> {
        let least = self.own("scaling").and_then(|scaling| {
            if scaling.is_unknown() { Some(scaling) } else { scaling.find("min") }
        });
        self.own("count").or(least).map_or(Some(1), |field| field.parse(values::integer))
    }
}

impl<'a> Merged<'a> {
    pub(crate) fn of(
        owner: Field<'a>,
        layers: impl IntoIterator<Item = Option<Field<'a>>>,
    ) -> Self {
        Self { layers: layers.into_iter().flatten().collect(), is_open: false, owner }
    }

    /// `None` if it is not known, or has been reported as invalid.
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

    /// The first of `candidates` that is written, or else the block.
    pub(crate) fn blame(&self, candidates: &[Option<Field<'a>>]) -> Field<'a> {
        candidates.iter().flatten().chain(&self.layers).next().copied().unwrap_or(self.owner)
    }

    /// Reports an error where [`Self::blame`] points.
    pub(crate) fn refuse(&self, code: &'static str, at: &[Option<Field<'a>>], message: String) {
        self.blame(at).object(wakeline_model::Diagnostic::error(code, "", message));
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
