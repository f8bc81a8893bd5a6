//! One configuration file, the problems that point into a file and say what to do, and the hosts that a broken one
//! still names.

use std::fmt::{self, Display};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::deserialize::from_serde_message;
use super::values::{HostPattern, Location};
use crate::client::{Registry, RegistryFile};
use crate::diagnostic::{Code, Mistake, Severity};
use crate::robots::{Notice, Robots};
use crate::text::{decode, printable};

/// The largest configuration file that is read.
pub const MAX_CONFIG_BYTES: u64 = 1 << 20;

const MAX_TEXT_BYTES: usize = 600;

const SEPARATORS: [char; 9] = ['"', '\'', ',', ';', '=', '\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}'];

/// One configuration file's text, which errors point into.
pub struct Document<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> Document<'a> {
    pub fn new(path: &'a Path, bytes: &[u8]) -> Result<Self, Problem> {
        let text = String::from_utf8(crate::text::decode(bytes)).map_err(|error| {
            let readable = Self { path, text: String::from_utf8_lossy(error.as_bytes()).into_owned() };
            readable.error(
                error.utf8_error().valid_up_to(),
                Mistake::new("this line is not UTF-8", "save the file as UTF-8"),
            )
        })?;
        Ok(Self { path, text })
    }

    /// For a command, which reads the file once.
    pub fn read(path: &'a Path) -> Result<Self, Problem> {
        Self::new(path, &Self::bytes_of(path)?)
    }

    /// Of a configuration file, or of a key or a certificate that one names.
    pub fn bytes_of(path: &Path) -> Result<Vec<u8>, Problem> {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_CONFIG_BYTES + 1).read_to_end(&mut bytes));
        let mistake = match read {
            Ok(length) if length as u64 <= MAX_CONFIG_BYTES => return Ok(bytes),
            Ok(_) => Mistake::new(format!("it is over the limit of {} MiB", MAX_CONFIG_BYTES >> 20), "check the path"),
            Err(error) => Mistake::without_remedy(format!("cannot read it: {error}")),
        };
        Err(Problem::error(Code::Unreadable, path.display(), mistake))
    }

    /// The built-in registry with this file's entries laid over it.
    pub fn registry(&self) -> Result<Registry, Problem> {
        let mut own: RegistryFile = self.parse()?;
        for list in own.verify.values_mut().flat_map(|verifier| &mut verifier.ranges) {
            let location: Location = list.parse().map_err(|mistake| self.error_near(list, mistake))?;
            *list = location.relative_to(self.folder()).to_string();
        }
        for (name, verifier) in &mut own.verify {
            if let Some(agent) = &verifier.signature_agent {
                let is_url = matches!(agent.parse(), Ok(Location::Url(_)));
                let mistake =
                    Mistake::new("a signature agent is a URL", "write one such as \"https://partner.example\"");
                is_url.then_some(()).ok_or_else(|| self.error_near("signature_agent", mistake))?;
            } else if verifier.keys.is_some() {
                let mistake = Mistake::new("these keys belong to no agent", "add `signature_agent` to this table");
                return Err(self.error_near(&format!("verify.{name}"), mistake));
            }
            let Some(source) = verifier.keys.as_ref().or(verifier.signature_agent.as_ref()) else { continue };
            let location = key_location(source).map_err(|mistake| self.error_near(source, mistake))?;
            verifier.keys.iter_mut().for_each(|keys| *keys = location.clone().relative_to(self.folder()).to_string());
        }
        Registry::with(&own).map_err(|(offset, mistake)| self.error(offset, mistake))
    }

    /// Reads a file that is not TOML. The parser's error comes with its offset in the text.
    pub fn parse_with<T>(&self, parse: fn(&str) -> Result<T, (usize, Mistake)>) -> Result<T, Problem> {
        parse(&self.text).map_err(|(offset, mistake)| self.error(offset, mistake))
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        toml::from_str(&self.text).map_err(|error| {
            let problem = self.error(error.span().map_or(0, |span| span.start), reworded(error.message()));
            let typographic =
                problem.excerpt.as_ref().is_some_and(|line| line.contains(['\u{201c}', '\u{2018}', '\u{a0}']));
            match typographic {
                true => {
                    Problem { help: "replace the curly quotes or no-break spaces with plain ones".into(), ..problem }
                }
                false => problem,
            }
        })
    }

    fn error(&self, offset: usize, mistake: Mistake) -> Problem {
        self.line_at(offset).error(Code::Config, mistake)
    }

    fn line_at(&self, offset: usize) -> SourceLine {
        let before = self.text.as_bytes()[..offset.min(self.text.len())].iter().filter(|byte| **byte == b'\n').count();
        let text = self.text.lines().nth(before).unwrap_or_default().into();
        SourceLine { file: self.path.into(), number: before as u32 + 1, text }
    }

    pub(super) fn error_near(&self, word: &str, mistake: Mistake) -> Problem {
        self.line_with(word).error(Code::Config, mistake)
    }

    /// The first line, other than a comment, that holds `word`.
    pub(super) fn line_with(&self, word: &str) -> SourceLine {
        let lines = self.text.split_inclusive('\n');
        let offset =
            lines.take_while(|line| line.trim_start().starts_with('#') || !line.contains(word)).map(str::len).sum();
        self.line_at(if offset < self.text.len() { offset } else { 0 })
    }

    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub(super) fn resolve<'p>(&self, paths: impl IntoIterator<Item = &'p mut PathBuf>) {
        for path in paths {
            *path = self.folder().join(&path);
        }
    }
}

/// Whoever can change the keys on their way can sign as the crawler.
fn key_location(text: &str) -> Result<Location, Mistake> {
    let location = text.parse()?;
    let Location::Url(url) = &location else { return Ok(location) };
    let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    if url.scheme() == "http" && !is_local {
        return Err(Mistake::new("keys are not fetched over plain HTTP", "use https://, or name a file with `keys`"));
    }
    Ok(location)
}

/// Puts serde's and toml's messages in the operator's terms, and gives each a remedy.
fn reworded(message: &str) -> Mistake {
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match quoted.as_slice() {
        [given, known @ ..] if message.starts_with("unknown field") => {
            let list =
                || format!("the keys here are {} (a key belongs to the last [table] above it)", known.join(", "));
            return Mistake::new(format!("unknown key `{given}`"), suggestion(given, known).unwrap_or_else(list));
        }
        [given, known @ ..] if message.starts_with("unknown variant") => {
            let list = || format!("choose from {}", known.join(", "));
            return Mistake::new(format!("unknown value `{given}`"), suggestion(given, known).unwrap_or_else(list));
        }
        [key] if message.starts_with("missing field") => {
            return Mistake::new(format!("`{key}` is missing"), format!("add a line `{key} = ...`"));
        }
        _ => {}
    }
    if let Some(mistake) = from_serde_message(message) {
        return mistake;
    }
    if message.starts_with("invalid type: map, expected a boolean") {
        return Mistake::new(
            "this key is not a table here",
            "write true or false; a [defaults] table belongs in robotgate.toml",
        );
    }
    if message.starts_with("invalid type: map, expected a sequence") {
        return Mistake::new(
            "this is one table, where a list belongs",
            "give it double brackets, as in [[rates]] or [[listen]]",
        );
    }
    if (message.starts_with("invalid type") || message.starts_with("invalid value"))
        && let Some((cause, expected)) =
            message.replace("a sequence", "a list in [brackets]").rsplit_once(", expected ")
    {
        let expected =
            expected.replace("a nonzero usize", "a number from 1").replace("a nonzero u32", "a number from 1");
        return Mistake::new(cause, format!("write {expected}"));
    }
    if message.contains("carriage return") {
        return Mistake::new(message, "save the file with LF or CRLF line ends");
    }
    Mistake::new(message, "write each setting once, as key = \"value\"")
}

fn suggestion(given: &str, known: &[&str]) -> Option<String> {
    let likeness = |word: &&&str| (strsim::normalized_damerau_levenshtein(&given.to_lowercase(), word) * 100.0) as u32;
    let meant = known.iter().max_by_key(likeness).filter(|word| likeness(word) >= 60)?;
    Some(format!("did you mean `{meant}`?"))
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub severity: Severity,
    pub code: Code,
    pub file: Box<str>,
    pub line: Option<u32>,
    pub message: Box<str>,
    pub help: Box<str>,
    /// The line itself.
    pub excerpt: Option<Box<str>>,
}

/// A line of a configuration file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    pub file: PathBuf,
    pub number: u32,
    pub text: String,
}

impl SourceLine {
    pub fn error(&self, code: Code, mistake: Mistake) -> Problem {
        Problem::error(code, self.file.display(), mistake).at(self.number, &self.text)
    }
}

impl Problem {
    pub fn error(code: Code, file: impl Display, mistake: Mistake) -> Self {
        let (file, message, help) = (safe(&file.to_string()), safe(&mistake.cause), safe(&mistake.remedy));
        Self { severity: Severity::Error, code, file, line: None, message, help, excerpt: None }
    }

    pub fn warning(code: Code, file: impl Display, mistake: Mistake) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, file, mistake) }
    }

    pub fn of_robots(notice: &Notice, file: impl Display, robots: &Robots) -> Self {
        let problem = Self::error(notice.code, file, Mistake::new(&notice.message, &notice.help))
            .at(notice.line, &robots.quote(notice.line));
        Self { severity: notice.severity, ..problem }
    }

    pub fn at(self, line: u32, excerpt: &str) -> Self {
        Self { line: Some(line), excerpt: Some(safe(&without_password(excerpt.trim()))), ..self }
    }

    pub fn place(&self) -> String {
        self.line.map_or_else(|| self.file.to_string(), |line| format!("{}:{line}", self.file))
    }

    /// The way a compiler would show it, over several lines.
    pub fn rendered(&self) -> String {
        let number = self.line.map(|line| line.to_string()).unwrap_or_default();
        let margin = " ".repeat(number.len().max(1));
        let severity = format!("{:?}", self.severity).to_lowercase();
        let mut text = format!("{severity}: {}\n{margin}--> {}\n", self.message, self.place());
        if let Some(excerpt) = self.excerpt.as_ref().filter(|excerpt| !excerpt.is_empty()) {
            text += &format!("{number} | {excerpt}\n");
        }
        if !self.help.is_empty() {
            text += &format!("{margin} = help: {}\n", self.help);
        }
        text
    }
}

/// One line, for a log.
impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place(), self.message)?;
        if self.help.is_empty() { Ok(()) } else { write!(f, "; {}", self.help) }
    }
}

impl std::error::Error for Problem {}

fn safe(text: &str) -> Box<str> {
    printable(text.as_bytes(), MAX_TEXT_BYTES).into()
}

fn without_password(line: &str) -> String {
    match line.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1))) {
        Some((scheme, host)) => format!("{scheme}://***@{host}"),
        None => line.into(),
    }
}

pub fn salvage_hosts(file: &[u8]) -> Vec<HostPattern> {
    let text = String::from_utf8_lossy(&decode(file)).into_owned();
    let mut hosts = Vec::new();
    let mut in_hosts = false;
    for line in text.split(['\n', '\r']) {
        let mut line = line.split('#').next().unwrap_or_default().trim();
        if let Some(value) = after_hosts_key(line) {
            (in_hosts, line) = (true, value);
        } else if starts_something_else(line) {
            in_hosts = false;
        }
        if in_hosts {
            let words = line.split(|character: char| character.is_whitespace() || SEPARATORS.contains(&character));
            hosts.extend(words.filter_map(host_in));
        }
    }
    hosts
}

/// The key itself may be the mistake, so `host` and `Hsots` count too.
fn after_hosts_key(line: &str) -> Option<&str> {
    let (key, value) = line.split_at(line.find(['=', ':', '[', ' ', '\t'])?);
    let key = key.trim_matches(SEPARATORS).to_lowercase();
    (strsim::damerau_levenshtein(&key, "hosts") <= 1).then_some(value)
}

/// Another key, with or without its `=`, or a table.
fn starts_something_else(line: &str) -> bool {
    let first_word = line.trim_start_matches('[').split([' ', '\t', ':', ']']).next().unwrap_or_default();
    line.contains('=') || first_word.starts_with(char::is_alphabetic) && !first_word.contains('.')
}

/// Forgives a list's brackets, a scheme, a port and a path.
fn host_in(word: &str) -> Option<HostPattern> {
    let word = word.split_once("://").map_or(word, |(_, rest)| rest);
    word.parse().ok().or_else(|| word.trim_matches(['[', ']']).split(['/', ':']).next()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_found_whatever_the_mistake() {
        for file in [
            &b"hosts = ['a.org', '*.b.org']\nmdoe = 'observe'"[..],
            b"# hosts = 'c.org'\nhosts = [\r\n  \"A.org\", # not c.org\r\n  \"*.b.org\r\nupstream = 'http://c.org'",
            b"upstream = \nhost = [a.org, *.b.org]\n[tls]\n'c.org'",
            b"\"hosts\" = ['https://a.org:443/', '*.b.org.']\nupstream 'http://c.org'\n# caf\xe9",
            "Hosts: [\u{201c}a.org\u{201d}, \u{201c}*.b.org\u{201d}]".as_bytes(),
        ] {
            let hosts: Vec<String> = salvage_hosts(file).iter().map(ToString::to_string).collect();
            assert_eq!(hosts, ["a.org", "*.b.org"], "{}", String::from_utf8_lossy(file));
        }
    }
}
