//! Reads a line of JSON, whichever server wrote it. A nested key is named as `request.headers.User-Agent`.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::field::{Field, Fields};

/// The values that mean something here, as text.
pub struct JsonLine<'a>(Vec<(Field, Cow<'a, str>)>);

impl<'a> JsonLine<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut found = Self(Vec::with_capacity(16));
        let mut deserializer = serde_json::Deserializer::from_slice(line);
        Collector { key: &mut String::new(), found: &mut found }.deserialize(&mut deserializer).ok()?;
        deserializer.end().ok().map(|()| found)
    }

    pub fn fields(&self) -> Fields<'_> {
        let mut fields = Fields::default();
        self.0.iter().for_each(|(field, text)| fields.set(*field, text.as_bytes()));
        fields
    }
}

/// Apache, and nginx without `escape=json`, write `\xC3` into a string, which JSON does not allow. In a URL,
/// `%C3` means the same. `None` for a line that has no such escape.
pub fn with_valid_escapes(line: &[u8]) -> Option<Vec<u8>> {
    memchr::memmem::find(line, b"\\x")?;
    let (mut valid, mut rest) = (Vec::with_capacity(line.len()), line);
    while let Some((escape, after)) = memchr::memchr(b'\\', rest).and_then(|at| rest.split_at_checked(at + 2)) {
        match escape.strip_suffix(b"\\x") {
            Some(before) => valid.extend([before, b"%"].concat()),
            None => valid.extend_from_slice(escape),
        }
        rest = after;
    }
    valid.extend_from_slice(rest);
    Some(valid)
}

struct Collector<'c, 'a> {
    key: &'c mut String,
    found: &'c mut JsonLine<'a>,
}

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Collector<'_, 'a> {
    fn keep<E>(self, text: impl FnOnce() -> Cow<'a, str>) -> Result<(), E> {
        self.found.0.extend(Field::of_key(self.key).map(|field| (field, text())));
        Ok(())
    }
}

impl<'a> DeserializeSeed<'a> for Collector<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Collector<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        let outer = self.key.len();
        while let Some(Key(name)) = map.next_key()? {
            self.key.extend([if outer == 0 { "" } else { "." }, &name]);
            map.next_value_seed(Collector { key: self.key, found: self.found })?;
            self.key.truncate(outer);
        }
        Ok(())
    }

    /// Caddy gives a header as the list of its lines. The first counts.
    fn visit_seq<S: SeqAccess<'a>>(self, mut list: S) -> Result<(), S::Error> {
        list.next_element_seed(self)?;
        while list.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }

    fn visit_borrowed_str<E: Error>(self, text: &'a str) -> Result<(), E> {
        self.keep(|| text.into())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.keep(|| text.to_owned().into())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        self.keep(|| number.to_string().into())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<(), E> {
        self.keep(|| number.to_string().into())
    }

    /// Always with a decimal point, which tells the unit.
    fn visit_f64<E: Error>(self, number: f64) -> Result<(), E> {
        self.keep(|| format!("{number:.6}").into())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.keep(|| if value { "true" } else { "false" }.into())
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.keep(|| "".into())
    }
}
