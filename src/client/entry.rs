//! One client that the registry knows by name.

use std::sync::Arc;

use super::class::Class;
use super::purpose::Purpose;

#[derive(Debug)]
pub struct Entry {
    /// Its place in [`Registry::entries`].
    pub id: usize,
    pub name: Arc<str>,
    pub class: Class,
    pub operator: Option<Arc<str>>,
    /// Empty where they are not known.
    pub purposes: Vec<Purpose>,
    /// The presets that shut it out, whatever its purposes are.
    pub presets: Vec<Purpose>,
    /// The operator's own page about it.
    pub page: Option<Arc<str>>,
    /// Names whose group it obeys, in order, where it has none of its own.
    pub fallback: Vec<String>,
    /// Its place in [`Registry::verifiers`].
    pub verifier: Option<usize>,
    /// Anyone may run it, so the name tells nothing of who does.
    pub is_framework: bool,
    pub(super) sent_by_people: bool,
}

impl Entry {
    /// Whether `preset` shuts it out on a site that has all of `presets`.
    pub fn is_in_preset(&self, preset: Purpose, presets: &[Purpose]) -> bool {
        self.presets.contains(&preset)
            || self.purposes.contains(&preset) && self.purposes.iter().all(|purpose| presets.contains(purpose))
    }
}
