//! The queue of the writes that can wait: status, finalizers and Events.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use wakeline_model::Time;
use wakeline_platform::clock;

use crate::client::Key;

/// The most Events that wait. Beyond it, the oldest are dropped.
const MAX_EVENTS: usize = 5000;
const MAX_MESSAGE: usize = 1024;

#[derive(Default)]
pub(crate) struct WriteQueue {
    /// The objects whose status may be out of date, each once.
    objects: VecDeque<Key>,
    queued: HashSet<Key>,
    /// The version of each object that has been written over, until its watch reports a later one.
    superseded: HashMap<Key, String>,
    events: VecDeque<PendingEvent>,
    last_event_at: Time,
    /// Whether an Event goes next, so that a status which can never be written holds up no Event.
    is_event_next: bool,
}

pub(crate) struct PendingEvent {
    pub(crate) object: Key,
    pub(crate) at: Time,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
    pub(crate) is_warning: bool,
}

pub(crate) enum QueuedWrite {
    Object(Key),
    Event(PendingEvent),
}

impl WriteQueue {
    pub(crate) fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.events.is_empty()
    }

    /// Queues an object whose status may be out of date.
    pub(crate) fn enqueue(&mut self, key: &Key) {
        if self.queued.insert(key.clone()) {
            self.objects.push_back(key.clone());
        }
    }

    pub(crate) fn enqueue_all<'a>(&mut self, keys: impl IntoIterator<Item = &'a Key>) {
        for key in keys {
            self.enqueue(key);
        }
    }

    /// Queues an object again whose status could not be written.
    pub(crate) fn retry(&mut self, key: &Key) {
        self.is_event_next = true;
        self.enqueue(key);
    }

    pub(crate) fn enqueue_event(
        &mut self,
        object: &Key,
        reason: &'static str,
        message: String,
        is_warning: bool,
    ) {
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
        }
        // The time is part of an Event's name, so no two may have the same.
        self.last_event_at = clock::wall().max(self.last_event_at + Duration::from_micros(1));
        self.events.push_back(PendingEvent {
            object: object.clone(),
            at: self.last_event_at,
            reason,
            message: truncate_message(message),
            is_warning,
        });
    }

    pub(crate) fn pop(&mut self) -> Option<QueuedWrite> {
        let is_event_next = std::mem::take(&mut self.is_event_next);
        if !is_event_next && let Some(key) = self.objects.pop_front() {
            self.queued.remove(&key);
            return Some(QueuedWrite::Object(key));
        }
        self.events.pop_front().map(QueuedWrite::Event)
    }

    pub(crate) fn mark_superseded(&mut self, key: Key, version: String) {
        self.superseded.insert(key, version);
    }

    /// Returns whether the `cached` version of an object has been written over. The mark is dropped
    /// once the cache has another version, or none.
    pub(crate) fn check_superseded(&mut self, key: &Key, cached: Option<&String>) -> bool {
        let is_superseded = cached.is_some() && self.superseded.get(key) == cached;
        if !is_superseded {
            self.superseded.remove(key);
        }
        is_superseded
    }
}

/// Cuts the message of a condition or an Event to the length that is written.
pub(crate) fn truncate_message(mut message: String) -> String {
    message.truncate(message.floor_char_boundary(MAX_MESSAGE));
    message
}
