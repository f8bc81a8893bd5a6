//! Reads logs, plain or gzipped, as one stream of requests in the order of their times.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::fs::{File, Metadata};
use std::io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{channel, sync_channel};

use anyhow::{Context, Result, bail};
use enum_map::EnumMap;
use flate2::bufread::MultiGzDecoder;
use jiff::Timestamp;

use super::format::LogFormat;
use super::line::LineParser;
use super::record::{LineKind, LogRecord};
use super::shortcomings::{Shortcomings, Tally, Unreadable};
use crate::message::recorded_line;
use crate::text::decoding;

const BATCH_RECORDS: usize = 2048;
/// A batch of very long lines ends early.
const BATCH_BYTES: usize = 256 << 10;
const BATCHES_AHEAD: usize = 4;

/// A server writes a line when the request has ended. Within so many lines, they are put back in order.
const REORDER_WINDOW: usize = 16_384;

/// The rest of a longer line is passed over.
const MAX_LINE_BYTES: usize = 256 << 10;
const BUFFER_BYTES: usize = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Gives each request of the files to `visit`, in the order of their times.
pub fn read_all(files: Vec<LogFile>, mut visit: impl FnMut(&LogRecord<&[u8]>) -> Result<()>) -> Result<Shortcomings> {
    let (send_full, full) = sync_channel::<Batch>(BATCHES_AHEAD);
    // Batches go back, so that their buffers are used again.
    let (send_back, used) = channel();
    let reader = std::thread::Builder::new().name("logs".into()).spawn(move || {
        let mut batch = Batch::default();
        let shortcomings = merge(files, |record| {
            batch.push(record);
            if batch.is_full() {
                let full = std::mem::replace(&mut batch, used.try_recv().unwrap_or_default());
                send_full.send(full).ok().context("nobody reads on")?;
            }
            Ok(())
        });
        _ = send_full.send(batch);
        shortcomings
    })?;
    for mut batch in full {
        batch.records().try_for_each(|record| visit(&record))?;
        batch.records.clear();
        batch.texts.clear();
        _ = send_back.send(batch);
    }
    reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Its texts lie one after another, which moves them between cores much faster than a buffer for each would.
#[derive(Default)]
struct Batch {
    /// With the length of each text in its place.
    records: Vec<LogRecord<u32>>,
    texts: Vec<u8>,
}

impl Batch {
    fn push(&mut self, record: &LogRecord) {
        self.records.push(record.map_texts(|text| {
            self.texts.extend_from_slice(text);
            text.len() as u32
        }));
    }

    fn is_full(&self) -> bool {
        self.records.len() == BATCH_RECORDS || self.texts.len() >= BATCH_BYTES
    }

    fn records(&self) -> impl Iterator<Item = LogRecord<&[u8]>> {
        let mut texts = &self.texts[..];
        let mut next_text = move |length: &u32| texts.split_off(..*length as usize).expect("it was pushed");
        self.records.iter().map(move |record| record.map_texts(&mut next_text))
    }
}

/// Merges the files by time, so rotated files may come in any order and several servers' together.
fn merge(mut files: Vec<LogFile>, mut visit: impl FnMut(&LogRecord) -> Result<()>) -> Result<Shortcomings> {
    let mut shortcomings = Shortcomings::default();
    let mut next = BinaryHeap::new();
    for (place, file) in files.iter_mut().enumerate() {
        next.extend(file.advance(&mut shortcomings)?.map(|time| Reverse((time, place))));
    }
    if next.is_empty() {
        bail!(shortcomings.warnings.pop().unwrap_or_else(|| "there is no line to read in the log".into()));
    }
    let mut window: BTreeMap<(Timestamp, u64), LogRecord> = BTreeMap::new();
    for number in 0.. {
        let Some(Reverse((time, place))) = next.pop() else { break };
        let file = &mut files[place];
        // Whole seconds hide most of the disorder, so sorting them would not pay.
        if file.record().coarse && window.is_empty() {
            visit(file.record())?;
        } else {
            window.insert((time, number), file.record().clone());
        }
        if window.len() > REORDER_WINDOW {
            window.pop_first().map_or(Ok(()), |(_, record)| visit(&record))?;
        }
        next.extend(file.advance(&mut shortcomings)?.map(|time| Reverse((time, place))));
    }
    window.values().try_for_each(visit)?;
    if !files.iter().any(LogFile::has_user_agents) {
        bail!(files.iter().find_map(LogFile::lack_of_user_agents).unwrap_or_default());
    }
    Ok(shortcomings)
}

pub struct LogFile {
    name: String,
    reader: BufReader<Box<dyn Read + Send>>,
    line: Vec<u8>,
    number: u64,
    /// The last line ended in CR, so an LF now is the same line end.
    after_return: bool,
    parser: LineParser,
    record: LogRecord,
    /// Whether any line has been of each kind.
    seen: EnumMap<LineKind, bool>,
    first_unreadable: Option<String>,
    is_gzipped: bool,
    tally: Tally,
}

impl LogFile {
    pub fn new(name: &str, source: impl Read + Send + 'static, format: Option<&LogFormat>) -> Result<Self> {
        let mut source = BufReader::with_capacity(BUFFER_BYTES, source);
        let is_gzipped = source.fill_buf().with_context(|| format!("cannot read {name}"))?.starts_with(&GZIP_MAGIC);
        let text: Box<dyn Read + Send> =
            if is_gzipped { Box::new(decoding(MultiGzDecoder::new(source))) } else { Box::new(decoding(source)) };
        Ok(Self {
            name: name.into(),
            reader: BufReader::with_capacity(BUFFER_BYTES, text),
            line: Vec::new(),
            number: 0,
            after_return: false,
            parser: LineParser::new(format.cloned()),
            record: LogRecord::default(),
            seen: EnumMap::default(),
            first_unreadable: None,
            is_gzipped,
            tally: Tally::default(),
        })
    }

    pub(super) fn record(&self) -> &LogRecord {
        &self.record
    }

    fn has_user_agents(&self) -> bool {
        self.tally.user_agents > 0
    }

    /// Moves to the next request and gives its time. At the end, fails if the file was of no use.
    fn advance(&mut self, shortcomings: &mut Shortcomings) -> Result<Option<Timestamp>> {
        while self.next_line(shortcomings)? {
            let line = self.line.trim_ascii();
            if line.is_empty() {
                continue;
            }
            let parsed = self.parser.parse(line, &mut self.record);
            self.seen[parsed] = true;
            match parsed {
                LineKind::Request | LineKind::RequestWithoutAgent => {
                    self.tally.count(&self.record);
                    return Ok(Some(self.record.time));
                }
                LineKind::NothingToJudge => {}
                LineKind::NoAgentField | LineKind::Unreadable => {
                    self.tally.unreadable += 1;
                    self.first_unreadable.get_or_insert_with(|| recorded_line(line, 120));
                    let text = || recorded_line(line, 200);
                    shortcomings.skip(|| Unreadable { file: self.name.clone(), line: self.number, text: text() });
                }
            }
        }
        self.finish(shortcomings).map(|()| None)
    }

    /// `None` for a file that has a User-Agent, or no request.
    fn lack_of_user_agents(&self) -> Option<String> {
        let kinds = [LineKind::Request, LineKind::RequestWithoutAgent, LineKind::NoAgentField];
        (!self.has_user_agents() && kinds.iter().any(|kind| self.seen[*kind])).then(|| {
            format!(
                "{} has no User-Agent field, or only empty ones, so nobody in it can be recognised; log in the combined \
                 format, have Traefik keep that header, or have HAProxy `capture request header User-Agent len 512`",
                self.name
            )
        })
    }

    fn finish(&self, shortcomings: &mut Shortcomings) -> Result<()> {
        let name = &self.name;
        if !self.seen[LineKind::Request] {
            if let Some(lack) = self.lack_of_user_agents() {
                bail!(lack);
            }
            let Some(line) = &self.first_unreadable else { return Ok(()) };
            if line == "[" || line == "{" || line.starts_with("[{") {
                bail!(
                    "{name} is JSON, but robotgate needs one request on each line; `jq -c '.[]'` makes that of a list"
                );
            }
            bail!(
                "no line of {name} can be read; robotgate takes the usual formats of web servers and CDNs, and others \
                 with --log-format. Unpack it first if it is compressed, unless with gzip. It starts: {line}"
            );
        }
        shortcomings.warnings.extend(self.lack_of_user_agents());
        self.tally.report(name, shortcomings);
        Ok(())
    }

    /// A gzip that is cut short, as one is while it is being written, ends at its last whole line.
    fn next_line(&mut self, shortcomings: &mut Shortcomings) -> Result<bool> {
        match self.read_line() {
            Err(error) if self.is_gzipped && matches!(error.kind(), UnexpectedEof | InvalidInput | InvalidData) => {
                let (name, number) = (&self.name, self.number);
                shortcomings.warnings.push(format!("{name} is cut short or damaged after line {number}: {error}"));
                Ok(false)
            }
            read => read.with_context(|| format!("cannot read {} past line {}", self.name, self.number)),
        }
    }

    fn read_line(&mut self) -> io::Result<bool> {
        self.line.clear();
        loop {
            let available = self.reader.fill_buf()?;
            if std::mem::take(&mut self.after_return) && available.starts_with(b"\n") {
                self.reader.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', available);
            let length = end.unwrap_or(available.len());
            self.line.extend_from_slice(&available[..length.min(MAX_LINE_BYTES - self.line.len())]);
            self.after_return = available.get(length) == Some(&b'\r');
            self.reader.consume(length + usize::from(end.is_some()));
            if end.is_some() || length == 0 {
                self.number += 1;
                return Ok(end.is_some() || !self.line.is_empty());
            }
        }
    }
}

/// A file that is open only while it is being read, for more logs than there are descriptors.
pub struct Reopening {
    path: PathBuf,
    inode: u64,
    offset: u64,
}

impl Reopening {
    /// For a regular file only: a pipe cannot be read again from where it was left.
    pub fn new(path: &Path, metadata: &Metadata) -> Self {
        Self { path: path.into(), inode: metadata.ino(), offset: 0 }
    }
}

impl Read for Reopening {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let file = File::open(&self.path)?;
        if file.metadata()?.ino() != self.inode {
            return Err(io::Error::other("it was rotated meanwhile; run the replay again"));
        }
        let length = file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}
