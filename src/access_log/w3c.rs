//! Reads the W3C extended format of IIS and CloudFront, in which a `#Fields:` line names the columns.

use super::field::{Field, Fields};

#[derive(Default)]
pub struct Columns(Vec<Option<Field>>);

impl Columns {
    /// Takes a line that starts with `#`. The columns may change within a file.
    pub fn note_directive(&mut self, line: &[u8]) {
        if let Some(names) = line.strip_prefix(b"#Fields:") {
            self.0 = String::from_utf8_lossy(names).split_ascii_whitespace().map(Field::named).collect();
        }
    }

    pub fn read<'a>(&self, line: &'a [u8]) -> Option<Fields<'a>> {
        let separator = if line.contains(&b'\t') { b'\t' } else { b' ' };
        let values = || line.split(|byte| *byte == separator);
        if values().count() != self.0.len() {
            return None;
        }
        let mut fields = Fields::default();
        let named = self.0.iter().zip(values()).filter_map(|(field, value)| Some(((*field)?, value)));
        named.for_each(|(field, value)| fields.set(field, value));
        Some(fields)
    }
}
