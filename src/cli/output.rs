//! A command's standard output.

use std::io::{self, ErrorKind, Write};

/// Tells a closed standard output from any other broken pipe, which is a failure.
#[derive(Debug)]
struct ReaderLeft;

impl std::fmt::Display for ReaderLeft {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("nobody reads the output")
    }
}

impl std::error::Error for ReaderLeft {}

/// Unlike `print!`, this does not panic when the reader has gone.
pub fn say(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => io::Error::new(ErrorKind::BrokenPipe, ReaderLeft),
        _ => error,
    })
}

/// Whether the error only says that the reader, such as `head`, has seen all it wanted.
pub fn has_reader_left(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(io::Error::get_ref).is_some_and(|cause| cause.is::<ReaderLeft>())
}

pub fn say_json(value: &impl serde::Serialize, pretty: bool) -> anyhow::Result<()> {
    let json = if pretty { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) };
    Ok(say(&(json? + "\n"))?)
}
