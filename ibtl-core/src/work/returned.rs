//! The requests that a reset or a destroy takes back from a queue.

use alloc::vec::Vec;

use super::Completion;

/// What a queue's request ids are. It is fixed when the queue is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ids {
    Buffers,
    Raw,
}

/// Flushed completions on their way to the caller. Buffers that nobody collects are dropped.
pub(crate) struct Returned {
    ids: Ids,
    list: Vec<ibtl_ci::Completion>,
}

impl Returned {
    pub(crate) fn new(ids: Ids) -> Self {
        Self {
            ids,
            list: Vec::new(),
        }
    }

    /// Where the queue's driver appends them.
    pub(crate) fn list(&mut self) -> &mut Vec<ibtl_ci::Completion> {
        &mut self.list
    }

    pub(crate) fn take(&mut self) -> Self {
        Self {
            ids: self.ids,
            list: core::mem::take(&mut self.list),
        }
    }

    pub(crate) fn into_raw(mut self) -> Vec<ibtl_ci::Completion> {
        core::mem::take(&mut self.list)
    }

    pub(crate) fn into_safe(mut self) -> Vec<Completion> {
        self.take_buffers()
    }

    /// The list is converted in place, so a full heap cannot fail it.
    fn take_buffers(&mut self) -> Vec<Completion> {
        if self.ids != Ids::Buffers {
            return Vec::new();
        }
        let list = core::mem::take(&mut self.list).into_iter();
        // SAFETY: a safe queue gave these back, and each leaves the list once.
        list.map(|raw| unsafe { Completion::from_raw(raw) })
            .collect()
    }
}

impl Drop for Returned {
    fn drop(&mut self) {
        drop(self.take_buffers());
    }
}
