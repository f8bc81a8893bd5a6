//! Where a body ends, and the chunked coding: RFC 9112 sections 6 and 7.

use std::ops::Range;

use bytes::{Buf, Bytes, BytesMut};

/// Of a chunk's size with its extensions.
const MAX_SIZE_LINE_BYTES: u32 = 8 << 10;
const MAX_TRAILER_BYTES: u32 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyEnd {
    Length(u64),
    LastChunk,
    /// The body ends when its connection does.
    Close,
}

impl BodyEnd {
    pub const NO_BODY: Self = Self::Length(0);
}

/// Takes the framing off a response's body, in the buffer into which it was read.
pub enum BodyDecoder {
    Remaining(u64),
    Chunks(ChunkParser),
    UntilClose,
}

impl BodyDecoder {
    pub fn new(end: BodyEnd) -> Self {
        match end {
            BodyEnd::Length(length) => Self::Remaining(length),
            BodyEnd::LastChunk => Self::Chunks(ChunkParser::default()),
            BodyEnd::Close => Self::UntilClose,
        }
    }

    /// Gives all of the body that `received` holds, as one part. Only what follows the body's end stays there.
    pub fn take(&mut self, received: &mut BytesMut) -> Result<Bytes, BadChunk> {
        let part = match self {
            Self::Remaining(remaining) => {
                let length = up_to(*remaining, received);
                *remaining -= length as u64;
                received.split_to(length)
            }
            Self::Chunks(parser) => parser.take_data(received)?,
            Self::UntilClose => received.split(),
        };
        Ok(part.freeze())
    }

    /// Call when the connection has ended. If the body is not complete after this, it has been cut off.
    pub fn note_close(&mut self) {
        if matches!(self, Self::UntilClose) {
            *self = Self::Remaining(0);
        }
    }

    pub fn is_complete(&self) -> bool {
        match self {
            Self::Remaining(remaining) => *remaining == 0,
            Self::Chunks(parser) => parser.is_complete(),
            Self::UntilClose => false,
        }
    }
}

/// Reads a chunked body that may arrive in any pieces. It keeps none of the bytes, and skips extensions and trailers.
///
/// Every line must end in CR LF. A lone CR or LF is what two programs read in different ways.
#[derive(Clone, Copy, Default)]
pub struct ChunkParser {
    state: State,
    /// Of the current size line, or of all trailers.
    framing_bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadChunk;

/// A number is the size of the chunk, or what is left of it.
#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    SizeStart,
    Size(u64),
    SpaceAfterSize(u64),
    Extension(u64),
    LineFeedAfterSize(u64),
    Data(u64),
    ReturnAfterData,
    LineFeedAfterData,
    TrailerStart,
    Trailer,
    LineFeedAfterTrailer,
    LastLineFeed,
    Complete,
}

impl ChunkParser {
    /// Checks the next bytes of a request's body, which pingora decodes.
    ///
    /// pingora's parser reads an empty line as the last chunk, and lets a lone LF stand inside an extension.
    /// A proxy in front of us may read either in another way, which is how requests are smuggled.
    pub fn check(&mut self, mut bytes: &[u8]) -> Result<(), BadChunk> {
        while !bytes.is_empty() && !self.is_complete() {
            bytes = &bytes[self.next_data(bytes)?.end..];
        }
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        matches!(self.state, State::Complete)
    }

    /// Moves each chunk's data up to that of the first, so that many small chunks leave in one write.
    fn take_data(&mut self, received: &mut BytesMut) -> Result<BytesMut, BadChunk> {
        let mut joined = self.next_data(received)?;
        let mut parsed = joined.end;
        while parsed < received.len() && !self.is_complete() {
            let data = self.next_data(&received[parsed..])?;
            received.copy_within(parsed + data.start..parsed + data.end, joined.end);
            joined.end += data.len();
            parsed += data.end;
        }
        let mut part = received.split_to(parsed);
        part.truncate(joined.end);
        part.advance(joined.start);
        Ok(part)
    }

    /// Reads up to the end of the next data, and says where in `bytes` that is. The range is empty if there is none.
    fn next_data(&mut self, bytes: &[u8]) -> Result<Range<usize>, BadChunk> {
        for (at, byte) in bytes.iter().enumerate() {
            match self.state {
                State::Complete => return Ok(at..at),
                State::Data(remaining) => {
                    let length = up_to(remaining, &bytes[at..]);
                    self.state = match remaining - length as u64 {
                        0 => State::ReturnAfterData,
                        remaining => State::Data(remaining),
                    };
                    return Ok(at..at + length);
                }
                _ => self.read_framing(*byte)?,
            }
        }
        Ok(bytes.len()..bytes.len())
    }

    fn read_framing(&mut self, byte: u8) -> Result<(), BadChunk> {
        use State::*;
        self.state = match (self.state, byte, char::from(byte).to_digit(16).map(u64::from)) {
            (SizeStart, _, Some(digit)) => Size(digit),
            (Size(size), _, Some(digit)) => Size(size.checked_mul(16).ok_or(BadChunk)? + digit),
            (Size(size) | SpaceAfterSize(size), b' ' | b'\t', _) => SpaceAfterSize(size),
            (Size(size) | SpaceAfterSize(size), b';', _) => Extension(size),
            (Size(size) | SpaceAfterSize(size) | Extension(size), b'\r', _) => LineFeedAfterSize(size),
            (LineFeedAfterSize(0) | LineFeedAfterTrailer, b'\n', _) => TrailerStart,
            (LineFeedAfterSize(size), b'\n', _) => Data(size),
            (ReturnAfterData, b'\r', _) => LineFeedAfterData,
            (LineFeedAfterData, b'\n', _) => SizeStart,
            (TrailerStart, b'\r', _) => LastLineFeed,
            (Trailer, b'\r', _) => LineFeedAfterTrailer,
            (LastLineFeed, b'\n', _) => Complete,
            (_, b'\n', _) => return Err(BadChunk),
            (Extension(size), ..) => Extension(size),
            (TrailerStart | Trailer, ..) => Trailer,
            _ => return Err(BadChunk),
        };
        let max_bytes = match self.state {
            Size(_) | SpaceAfterSize(_) | Extension(_) => MAX_SIZE_LINE_BYTES,
            _ => MAX_TRAILER_BYTES,
        };
        self.framing_bytes = if matches!(self.state, SizeStart) { 0 } else { self.framing_bytes + 1 };
        if self.framing_bytes > max_bytes { Err(BadChunk) } else { Ok(()) }
    }
}

fn up_to(wanted: u64, bytes: &[u8]) -> usize {
    usize::try_from(wanted).map_or(bytes.len(), |wanted| wanted.min(bytes.len()))
}

/// What goes before a part of a chunked body. An empty part gets nothing, since an empty chunk would end the body.
pub fn write_chunk_size(length: usize, out: &mut Vec<u8>) {
    if length > 0 {
        let digit = |place: u32| b"0123456789abcdef"[(length >> (4 * place)) % 16];
        out.extend((0..=length.ilog(16)).rev().map(digit).chain(*b"\r\n"));
    }
}

/// What goes after that part.
pub fn after_chunk(length: usize, is_last: bool) -> &'static [u8] {
    match (length, is_last) {
        (0, false) => b"",
        (0, true) => b"0\r\n\r\n",
        (_, false) => b"\r\n",
        (_, true) => b"\r\n0\r\n\r\n",
    }
}
