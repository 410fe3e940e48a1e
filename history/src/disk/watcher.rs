//! Detects a second writer of a file, by counting.
//!
//! inotify reports one event for each writable open file description that is closed, whoever opened
//! it. More closes than logged opens therefore mean that someone else wrote.

use std::collections::HashMap;

use super::root::Root;
use crate::path::RelPath;

/// Identifies a watched inode.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct WatchId(i32);

#[derive(Clone, Copy, Default)]
pub(crate) struct WriterCounts {
    /// How often logged commands have opened the file for writing.
    pub open_count: u64,
    pub close_count: u64,
    /// Set if the counts are incomplete, or if another process had the file open.
    pub is_unreliable: bool,
}

impl WriterCounts {
    /// Returns whether anyone but a logged command may have written the file.
    pub fn may_have_other_writer(self) -> bool {
        self.is_unreliable || self.close_count > self.open_count
    }

    pub fn has_open_writer(self) -> bool {
        self.open_count > self.close_count
    }
}

#[derive(Default)]
struct FileWatch {
    counts: WriterCounts,
    reference_count: usize,
    /// inotify merges equal adjacent events. A watch on the file's directory separates them.
    directories: Vec<WatchId>,
}

#[derive(Default)]
pub(crate) struct WriterWatcher {
    /// Created on first use.
    queue: Option<os::EventQueue>,
    files: HashMap<WatchId, FileWatch>,
    directory_reference_counts: HashMap<WatchId, usize>,
}

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
enum Event {
    Closed(WatchId),
    /// The inode has been freed, so another file can have its number.
    Deleted(WatchId),
    Overflow,
}

impl WriterWatcher {
    /// Watches the regular file at `path`, until [`Self::release`]. Also returns whether the watch
    /// is new. Returns `None` if the file cannot be watched.
    pub fn watch_file(&mut self, root: &Root, path: &RelPath) -> Option<(WatchId, bool)> {
        if self.queue.is_none() {
            self.queue = os::EventQueue::open();
        }
        let queue = self.queue.as_ref()?;
        let absolute_path = root.path.join(path.as_path());
        let id = queue.add_watch(&absolute_path)?;
        if self.directory_reference_counts.contains_key(&id) {
            return None;
        }
        let file = self.files.entry(id).or_default();
        file.reference_count += 1;
        match absolute_path
            .parent()
            .and_then(|parent| queue.add_watch(parent))
        {
            Some(directory) if file.directories.contains(&directory) => {}
            Some(directory) => {
                file.directories.push(directory);
                *self
                    .directory_reference_counts
                    .entry(directory)
                    .or_default() += 1;
            }
            None => file.counts.is_unreliable = true,
        }
        Some((id, file.reference_count == 1))
    }

    pub fn retain(&mut self, id: WatchId) {
        if let Some(file) = self.files.get_mut(&id) {
            file.reference_count += 1;
        }
    }

    /// Returns whether that was the last reference.
    pub fn release(&mut self, id: WatchId) -> bool {
        let (Some(file), Some(queue)) = (self.files.get_mut(&id), &self.queue) else {
            return true;
        };
        file.reference_count -= 1;
        if file.reference_count > 0 {
            return false;
        }
        queue.remove_watch(id);
        for directory in std::mem::take(&mut file.directories) {
            let reference_count = self
                .directory_reference_counts
                .entry(directory)
                .or_insert(1);
            *reference_count -= 1;
            if *reference_count == 0 {
                self.directory_reference_counts.remove(&directory);
                queue.remove_watch(directory);
            }
        }
        self.files.remove(&id);
        true
    }

    pub fn count_open(&mut self, id: WatchId) {
        if let Some(file) = self.files.get_mut(&id) {
            file.counts.open_count += 1;
        }
    }

    pub fn mark_unreliable(&mut self, id: WatchId) {
        if let Some(file) = self.files.get_mut(&id) {
            file.counts.is_unreliable = true;
        }
    }

    /// Returns the counts as of now. Those of a file without a watch are unreliable.
    pub fn read_counts(&mut self, id: Option<WatchId>) -> WriterCounts {
        self.read_events();
        match id.and_then(|id| self.files.get(&id)) {
            Some(file) => file.counts,
            None => WriterCounts {
                is_unreliable: true,
                ..WriterCounts::default()
            },
        }
    }

    /// Empties the kernel's queue, which holds 16,384 events by default.
    pub fn read_events(&mut self) {
        let events = self.queue.as_ref().map(os::EventQueue::read_events);
        for event in events.unwrap_or_default() {
            match event {
                Event::Closed(id) => {
                    if let Some(file) = self.files.get_mut(&id) {
                        file.counts.close_count += 1;
                    }
                }
                Event::Deleted(id) => self.mark_unreliable(id),
                Event::Overflow => {
                    for file in self.files.values_mut() {
                        file.counts.is_unreliable = true;
                    }
                }
            }
        }
    }
}

#[cfg(target_os = "linux")]
mod os {
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::path::Path;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    use super::{Event, WatchId};

    pub struct EventQueue(OwnedFd);

    impl EventQueue {
        pub fn open() -> Option<Self> {
            let flags = CreateFlags::CLOEXEC | CreateFlags::NONBLOCK;
            inotify::init(flags).ok().map(Self)
        }

        pub fn add_watch(&self, path: &Path) -> Option<WatchId> {
            // Without `MASK_ADD`, the kernel clears an existing watch's mask for a moment.
            let flags = WatchFlags::CLOSE_WRITE | WatchFlags::DONT_FOLLOW | WatchFlags::MASK_ADD;
            inotify::add_watch(&self.0, path, flags).ok().map(WatchId)
        }

        pub fn remove_watch(&self, id: WatchId) {
            // This fails if the inode has been freed, which has removed the watch.
            let _ = inotify::remove_watch(&self.0, id.0);
        }

        pub fn read_events(&self) -> Vec<Event> {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(&self.0, &mut buffer);
            let mut events = Vec::new();
            while let Ok(event) = reader.next() {
                let id = WatchId(event.wd());
                if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                    events.push(Event::Overflow);
                } else if event.events().contains(ReadFlags::CLOSE_WRITE) {
                    events.push(Event::Closed(id));
                } else {
                    events.push(Event::Deleted(id));
                }
            }
            events
        }
    }
}

/// Only a complete write log needs watches, and only Linux has one.
#[cfg(not(target_os = "linux"))]
mod os {
    use super::{Event, WatchId};

    pub enum EventQueue {}

    impl EventQueue {
        pub fn open() -> Option<Self> {
            None
        }

        pub fn add_watch(&self, _path: &std::path::Path) -> Option<WatchId> {
            match *self {}
        }

        pub fn remove_watch(&self, _id: WatchId) {
            match *self {}
        }

        pub fn read_events(&self) -> Vec<Event> {
            match *self {}
        }
    }
}
