//! Follows local files: hears of their changes, and reads them, but never one that is still being written.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::Timestamp;
use notify::event::{AccessKind, AccessMode, CreateKind, ModifyKind};
use notify::{Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;

use super::content::{Content, too_large};
use crate::config::Problem;
use crate::diagnostic::{Code, Mistake};

/// Long enough for the kernel's word of an unfinished write to reach us.
const SETTLE: Duration = Duration::from_millis(60);

/// Editors and deploy tools remove a file before they put its successor in place.
const SETTLE_MISSING: Duration = Duration::from_millis(250);

/// A writer that neither writes nor closes for this long is taken to have finished.
const SILENT_WRITER: Duration = Duration::from_secs(300);

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// Changes whenever the file does. An error is part of the state, too.
type Signature = Result<(u64, u64, u64, i64, i64), io::ErrorKind>;

#[derive(Default)]
pub struct Files {
    /// Absent until the first load is over, which takes the files as it finds them.
    watch: Option<Watch>,
    tracked: HashMap<PathBuf, Tracked>,
    folders: Vec<PathBuf>,
    /// When a change that is settling should be looked at again.
    recheck: Option<Instant>,
}

#[derive(Default)]
struct Tracked {
    /// Of the file that `content` came from.
    signature: Option<Signature>,
    content: Option<Content>,
    settling: Option<(Signature, Instant)>,
    wanted: bool,
}

impl Files {
    pub fn watch(&mut self, watch: Watch) {
        self.watch = Some(watch);
    }

    /// The last settled content; `None` while a file's very first is still settling.
    pub fn read(&mut self, path: &Path, limit: u64) -> Option<Content> {
        let tracked = self.tracked.entry(path.into()).or_default();
        tracked.wanted = true;
        let metadata = fs::metadata(path);
        let current = signature(&metadata);
        if tracked.signature == Some(current) {
            tracked.settling = None;
            tracked.content.iter_mut().for_each(|content| content.seen = Timestamp::now());
            return tracked.content.clone();
        }
        if let Some(watch) = &self.watch {
            let since =
                tracked.settling.filter(|(seen, _)| *seen == current).map_or_else(Instant::now, |(_, since)| since);
            tracked.settling = Some((current, since));
            let due = since + if current.is_ok() { SETTLE } else { SETTLE_MISSING };
            let long_settled =
                metadata.as_ref().is_ok_and(|metadata| Timestamp::now().as_second() - metadata.ctime() > 1);
            if Instant::now() < due && !(tracked.content.is_none() && long_settled) {
                self.recheck = Some(self.recheck.map_or(due, |earlier| earlier.min(due)));
                return tracked.content.clone();
            }
            if metadata.as_ref().is_ok_and(|metadata| watch.is_being_written(path, metadata.len())) {
                return tracked.content.clone();
            }
        }
        // A pipe may feed a command that reads it once, but would hang a reload.
        let bytes = metadata.and_then(|metadata| match metadata.is_file() || self.watch.is_none() {
            true => read_whole(path, metadata.len(), limit),
            false => Err(io::Error::other(Mistake::new("it is not a regular file", "name a file"))),
        });
        let unchanged = signature(&fs::metadata(path)) == current;
        if unchanged || self.watch.is_none() {
            // A failed read, such as for want of descriptors, is tried again on the next pass.
            tracked.signature = (unchanged && (bytes.is_ok() || current.is_err())).then_some(current);
            let bytes = bytes.map_err(|error| unreadable(path, &error));
            tracked.content = Some(Content::after(tracked.content.as_ref(), bytes, false));
        }
        tracked.content.clone()
    }

    /// The `*.toml` files of a folder, without editors' hidden ones.
    pub fn list(&mut self, folder: &Path) -> Result<Vec<PathBuf>, Problem> {
        self.folders.push(folder.into());
        let paths = fs::read_dir(folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
        let mut paths = paths.map_err(|error| unreadable(folder, &error))?;
        paths.retain(|path| {
            path.extension().is_some_and(|extension| extension == "toml")
                && path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
        });
        Ok(paths)
    }

    /// Whether the last settled state of a file is that it is not there.
    pub fn is_gone(&self, path: &Path) -> bool {
        self.tracked.get(path).is_some_and(|tracked| tracked.signature == Some(Err(io::ErrorKind::NotFound)))
    }

    /// Makes the next pass read every file again, changed or not.
    pub fn force_reload(&mut self) {
        self.tracked.values_mut().for_each(|tracked| tracked.signature = None);
    }

    /// Forgets the files that a pass did not ask for, watches the rest, and says when to look again.
    pub fn end_pass(&mut self) -> Option<Instant> {
        self.tracked.retain(|_, tracked| std::mem::take(&mut tracked.wanted));
        let folders = std::mem::take(&mut self.folders);
        // What changed before its folder was watched has sent no event.
        let newly_watched = self.watch.as_mut().is_some_and(|watch| watch.arm(self.tracked.keys(), &folders));
        let recheck = self.recheck.take();
        if newly_watched { Some(Instant::now()) } else { recheck }
    }
}

fn signature(metadata: &io::Result<Metadata>) -> Signature {
    metadata
        .as_ref()
        .map(|file| (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        .map_err(io::Error::kind)
}

fn read_whole(path: &Path, size: u64, limit: u64) -> io::Result<Bytes> {
    if size > limit {
        return Err(io::Error::other(too_large(Some(size), limit)));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit { Err(io::Error::other(too_large(None, limit))) } else { Ok(bytes.into()) }
}

fn unreadable(path: &Path, error: &io::Error) -> Problem {
    let mistake = match error.kind() {
        io::ErrorKind::NotFound => Mistake::new("there is no such file or directory", "check the path"),
        io::ErrorKind::PermissionDenied => {
            Mistake::new("permission to read it is denied", "let robotgate's user read it and the folders above it")
        }
        io::ErrorKind::IsADirectory => Mistake::new("it is a directory", "name a file"),
        _ => match error.get_ref().and_then(|inner| inner.downcast_ref::<Mistake>()) {
            Some(mistake) => mistake.clone(),
            None => Mistake::without_remedy(format!("it cannot be read: {error}")),
        },
    };
    Problem::error(Code::Unreadable, path.display(), mistake)
}

/// Hears of changes along the whole way to each file, symbolic links included.
///
/// An event is only a hint to look again. The one thing learnt from events is who is in mid-write.
pub struct Watch {
    /// Absent where inotify is not to be had; the timer then finds the changes.
    watcher: Option<RecommendedWatcher>,
    armed: HashSet<PathBuf>,
    heard: Arc<Mutex<Heard>>,
    warned: bool,
}

#[derive(Default)]
struct Heard {
    /// Every name on the way to a file.
    steps: HashSet<PathBuf>,
    /// Folders in which any name matters.
    listed: HashSet<PathBuf>,
    writes: HashMap<PathBuf, Write>,
    /// Removed or renamed: watches at and below these follow an inode that is no longer there.
    displaced: HashSet<PathBuf>,
}

struct Write {
    at: Instant,
    has_data: bool,
}

impl Watch {
    pub fn new(wake: impl Fn() + Send + 'static) -> Self {
        let heard = Arc::new(Mutex::new(Heard::default()));
        let listener = Arc::clone(&heard);
        let handler = move |event: notify::Result<Event>| {
            if event.is_ok_and(|event| listener.lock().note(&event)) {
                wake();
            }
        };
        // The default mask includes opens, so our own reads would wake us without end.
        let config = notify::Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let watcher = RecommendedWatcher::new(handler, config).inspect_err(|error| {
            tracing::warn!("cannot watch files ({error}); changes will take a few seconds to be noticed")
        });
        Self { watcher: watcher.ok(), armed: HashSet::new(), heard, warned: false }
    }

    pub fn is_being_written(&self, path: &Path, size: u64) -> bool {
        let Ok(real) = fs::canonicalize(path) else { return false };
        // A new hard link is created and never closed, so creation alone holds back only an empty file.
        self.heard.lock().writes.get(&real).is_some_and(|write| write.has_data || size == 0)
    }

    /// Watches what leads to these files and folders, and says whether any watch is new.
    pub fn arm<'a>(&mut self, files: impl Iterator<Item = &'a PathBuf>, folders: &[PathBuf]) -> bool {
        let Some(watcher) = &mut self.watcher else { return false };
        let mut links = HashMap::new();
        files.for_each(|file| drop(walk(file, &mut links)));
        let listed: HashSet<PathBuf> = folders.iter().map(|folder| walk(folder, &mut links)).collect();
        let parents = links.keys().filter_map(|step| step.parent().map(Path::to_path_buf));
        let wanted: HashSet<PathBuf> = parents.chain(listed.iter().cloned()).collect();
        let displaced = {
            let mut heard = self.heard.lock();
            (heard.steps, heard.listed) = (links.into_keys().collect(), listed);
            heard.writes.retain(|_, write| write.at.elapsed() < SILENT_WRITER);
            std::mem::take(&mut heard.displaced)
        };
        self.armed.retain(|folder| {
            let keep = wanted.contains(folder) && !folder.ancestors().any(|above| displaced.contains(above));
            if !keep {
                // The kernel has often dropped the watch already.
                let _ = watcher.unwatch(folder);
            }
            keep
        });
        let before = self.armed.len();
        for folder in wanted {
            if self.armed.contains(&folder) {
                continue;
            }
            match watcher.watch(&folder, RecursiveMode::NonRecursive) {
                Ok(()) => drop(self.armed.insert(folder)),
                Err(error) if matches!(error.kind, notify::ErrorKind::MaxFilesWatch) && !self.warned => {
                    tracing::warn!(
                        "out of inotify watches, so changes will take a few seconds to be noticed; raise fs.inotify.max_user_watches"
                    );
                    self.warned = true;
                }
                // A folder that is missing is seen to come back from its parent.
                Err(_) => {}
            }
        }
        self.armed.len() > before
    }
}

impl Heard {
    /// Whether the event is worth a look.
    fn note(&mut self, event: &Event) -> bool {
        if event.need_rescan() {
            self.writes.clear();
            self.displaced.insert("/".into());
            return true;
        }
        let mut wake = false;
        for path in &event.paths {
            let is_site = || {
                path.extension().is_some_and(|extension| extension == "toml")
                    && path.parent().is_some_and(|parent| self.listed.contains(parent))
            };
            if !self.steps.contains(path) && !is_site() {
                continue;
            }
            match event.kind {
                EventKind::Modify(ModifyKind::Data(_)) => {
                    self.writes.insert(path.clone(), Write { at: Instant::now(), has_data: true });
                    continue;
                }
                EventKind::Create(CreateKind::File) => {
                    _ = self.writes.insert(path.clone(), Write { at: Instant::now(), has_data: false })
                }
                EventKind::Access(AccessKind::Close(AccessMode::Write)) => _ = self.writes.remove(path),
                EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_)) => {
                    self.writes.retain(|written, _| !written.starts_with(path));
                    self.displaced.insert(path.clone());
                }
                EventKind::Access(_) => continue,
                _ => {}
            }
            wake = true;
        }
        wake
    }
}

/// Follows a path as the kernel does, noting each name met and where it links. Gives the real path.
fn walk(path: &Path, links: &mut HashMap<PathBuf, Option<PathBuf>>) -> PathBuf {
    let mut real = PathBuf::new();
    let mut rest = std::path::absolute(path).unwrap_or_default();
    for _ in 0..MAX_LINKS {
        let mut components = rest.components();
        let target = components.by_ref().find_map(|component| {
            match component {
                Component::ParentDir => drop(real.pop()),
                Component::CurDir => {}
                _ => real.push(component),
            }
            links.entry(real.clone()).or_insert_with(|| fs::read_link(&real).ok()).clone()
        });
        let Some(target) = target else { break };
        real.pop();
        rest = target.join(components.as_path());
    }
    real
}
