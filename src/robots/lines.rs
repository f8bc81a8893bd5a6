//! The lines of a file, and an index of those that say something. It takes a few bits for each line.

use super::directive::trim;
use super::rule::Line;

/// A line is found by reading on from a mark that is less than this before it.
const MARK_SPACING: usize = 128;

#[derive(Debug, Default)]
pub struct LineIndex {
    /// Lines, and where each starts in the text.
    marks: Vec<(Line, u32)>,
    /// For each 64 lines: a bit for each that is in the index, and how many are before them.
    listed: Vec<(u64, u32)>,
    count: usize,
}

/// The lines from one that starts at `start` on, each with its number and its start. A line ends in LF, CRLF or CR.
pub fn lines_from(text: &[u8], first: Line, mut start: usize) -> impl Iterator<Item = (Line, usize, &[u8])> {
    (first..).map_while(move |line| {
        let rest = text.get(start..).filter(|rest| !rest.is_empty())?;
        let (whole, end) = rest.split_at(memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()));
        let found = (line, start, whole);
        start += whole.len() + if end.starts_with(b"\r\n") { 2 } else { 1 };
        Some(found)
    })
}

/// The first line of `text`, without its comment and surrounding space.
pub fn directive_of(text: &[u8]) -> &[u8] {
    trim(&text[..memchr::memchr3(b'#', b'\n', b'\r', text).unwrap_or(text.len())])
}

impl LineIndex {
    /// Call in the order of the lines.
    pub fn add(&mut self, line: Line, start: usize) {
        if self.marks.last().is_none_or(|(_, marked)| start - *marked as usize >= MARK_SPACING) {
            self.marks.push((line, start as u32));
        }
        let cell = line as usize / 64;
        self.listed.resize(cell + 1, (0, self.count as u32));
        self.listed[cell].0 |= 1 << (line % 64);
        self.count += 1;
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Line> {
        let mut listed = (0..).filter(|line| self.listed[*line as usize / 64].0 >> (line % 64) & 1 == 1);
        (0..self.count).map(move |_| listed.next().expect("as many bits are set as were counted"))
    }

    /// How many listed lines are before this one, if it is listed itself.
    pub fn place(&self, line: Line) -> Option<usize> {
        let (bits, before) = self.listed.get(line as usize / 64)?;
        let bit = 1 << (line % 64);
        (bits & bit != 0).then(|| (before + (bits & (bit - 1)).count_ones()) as usize)
    }

    /// Where a listed line starts in the text.
    pub fn start(&self, text: &[u8], line: Line) -> Option<usize> {
        self.place(line)?;
        let (marked, start) = *self.marks[..self.marks.partition_point(|(marked, _)| *marked <= line)].last()?;
        // The line itself may be very long, so the text is cut where it must have started.
        let near = &text[..text.len().min(start as usize + MARK_SPACING)];
        lines_from(near, marked, start as usize).nth((line - marked) as usize).map(|(_, start, _)| start)
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&*self.marks) + size_of_val(&*self.listed)
    }
}
