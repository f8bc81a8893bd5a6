//! One pass over a header, noting every known name and telling word in it.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use aho_corasick::Anchored;
use aho_corasick::automaton::{Automaton, StateID};
use aho_corasick::nfa::contiguous::NFA;
use smallvec::SmallVec;

use super::class::Class;
use super::hint::{self, HINT_COUNT, Hint, WORDS};
use super::identity::Entry;
use super::user_agent::UserAgent;

const STEP_SLOT_BITS: u32 = 12;

#[derive(Debug)]
pub struct Scanner {
    automaton: NFA,
    /// Recent steps of the automaton: a state and a byte in the upper half, and the next state in the lower. Headers
    /// mostly differ in a version alone, so the same few steps come again and again.
    steps: Box<[AtomicU64; 1 << STEP_SLOT_BITS]>,
    /// The hint of each pattern. Those after them are the registry's names.
    hints: Vec<Hint>,
}

#[derive(Default)]
pub struct Evidence<'a> {
    /// The first word that gave each hint.
    words: [Option<(u16, u16)>; HINT_COUNT],
    /// The earliest known name other than a script's, and where it starts.
    pub known: Option<(&'a Entry, usize)>,
    /// Scripts come second, since a crawler often names its HTTP library too.
    pub script: Option<(&'a Entry, usize)>,
    /// A known name that people's apps send as well.
    pub shared: Option<(&'a Entry, usize)>,
    /// A handset is called something-bot, and apps repeat the model further on.
    handset_bot: bool,
}

impl Scanner {
    pub fn new(entries: &[Entry]) -> Self {
        let words = WORDS.iter().flat_map(|(hint, words)| words.iter().map(move |word| (*hint, *word)));
        let patterns = words.clone().map(|(_, word)| word).chain(entries.iter().map(|entry| &*entry.name));
        // A DFA would be the largest thing in memory. Most steps are near the start, where this is as dense as one.
        let automaton = NFA::builder()
            .dense_depth(3)
            .prefilter(false)
            .build(patterns.map(str::to_ascii_lowercase))
            .expect("the limit on a file's size keeps the automaton far below its own");
        let steps = Box::new([const { AtomicU64::new(0) }; _]);
        Self { automaton, steps, hints: words.map(|(hint, _)| hint).collect() }
    }

    pub fn scan<'a>(&self, header: UserAgent, entries: &'a [Entry]) -> Evidence<'a> {
        let (automaton, mut evidence) = (&self.automaton, Evidence::default());
        let mut words = SmallVec::<[(Hint, Range<usize>); 12]>::new();
        let Ok(mut state) = automaton.start_state(Anchored::No) else { return evidence };
        // Stepped by hand, since the library's overlapping search starts afresh for each match.
        for (byte, end) in header.0.iter().zip(1..) {
            state = self.next_state(state, *byte);
            if !automaton.is_match(state) {
                continue;
            }
            for pattern in (0..automaton.match_len(state)).map(|place| automaton.match_pattern(state, place)) {
                let found = end - automaton.pattern_len(pattern)..end;
                match self.hints.get(pattern.as_usize()) {
                    Some(hint) => words.push((*hint, found)),
                    None => evidence.note_name(header, &entries[pattern.as_usize() - self.hints.len()], found),
                }
            }
        }
        // Once a client is known by name, all that matters is whether a person's browser may be behind it.
        let is_known = evidence.known.is_some();
        for (hint, found) in
            words.into_iter().filter(|(hint, _)| !is_known || matches!(hint, Hint::Platform | Hint::Appliance))
        {
            evidence.note_word(header, hint, found);
        }
        evidence
    }

    fn next_state(&self, state: StateID, byte: u8) -> StateID {
        // No search comes to state 0, so an empty slot matches no step. Nor does any slot if the state is too large.
        let step = state.as_u64() << 8 | u64::from(byte);
        let slot = &self.steps[(step.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - STEP_SLOT_BITS)) as usize];
        let known = slot.load(Relaxed);
        if known >> 32 == step {
            return StateID::new_unchecked(known as u32 as usize);
        }
        let next = self.automaton.next_state(Anchored::No, state, byte.to_ascii_lowercase());
        if let Ok(step) = u32::try_from(step) {
            slot.store(u64::from(step) << 32 | next.as_u64(), Relaxed);
        }
        next
    }
}

impl<'a> Evidence<'a> {
    pub fn word(&self, hint: Hint) -> Option<Range<usize>> {
        self.words[hint as usize].map(|(start, end)| start.into()..end.into())
    }

    pub fn has(&self, hint: Hint) -> bool {
        self.words[hint as usize].is_some()
    }

    /// It names a browser engine, an app's network stack or a person's device.
    pub fn has_browser_header(&self) -> bool {
        self.has(Hint::Platform) || self.has_device_or_app()
    }

    pub fn has_device_or_app(&self) -> bool {
        self.has(Hint::Handset) || self.has(Hint::Appliance) || self.has(Hint::App)
    }

    /// Where its first URL or mail address starts.
    pub fn contact(&self) -> Option<usize> {
        [Hint::Url, Hint::Mail].into_iter().filter_map(|hint| self.word(hint)).map(|word| word.start).min()
    }

    /// The name that follows `compatible;`.
    pub fn compatible_name<'h>(&self, header: UserAgent<'h>) -> Option<&'h str> {
        let after = self.word(Hint::Compatible)?.end;
        let start = after + header.0[after..].iter().take_while(|byte| b";,: +".contains(byte)).count();
        let name = header.name(header.word(&(start..start)))?;
        (start > after && name.len() > 1 && !name.starts_with("http")).then_some(name)
    }

    fn note_name(&mut self, header: UserAgent, entry: &'a Entry, found: Range<usize>) {
        let slot = match entry.class {
            _ if entry.sent_by_people => &mut self.shared,
            Class::Script => &mut self.script,
            _ => &mut self.known,
        };
        // Matches come in the order of their ends, so one that starts no later is the longer name.
        let earliest = slot.is_none_or(|(_, start)| found.start <= start);
        let is_service_by_domain = !entry.class.is_robot() && header.opens_as_a_domain(&found);
        if !earliest || !(header.is_name(&found) || is_service_by_domain) {
            return;
        }
        if hint::is_comparison(header, &found) || hint::is_handset_model(header, &found) {
            return;
        }
        *slot = Some((entry, found.start));
    }

    fn note_word(&mut self, header: UserAgent, hint: Hint, found: Range<usize>) {
        if self.has(hint) || hint::is_false_match(header, hint, &found) {
            return;
        }
        let hint = match hint {
            Hint::Feed | Hint::Errand if header.in_contact(&found) => Hint::ErrandPage,
            Hint::Crawl | Hint::Bot if header.in_contact(&found) => Hint::RobotPage,
            Hint::Bot if self.handset_bot || hint::is_handset_bot(header, &found) => {
                self.handset_bot = true;
                return;
            }
            Hint::Feed | Hint::Crawl | Hint::Errand | Hint::Automation if header.describes_device(&found) => return,
            Hint::Compatible if hint::is_old_browser(header, &found) => Hint::Platform,
            other => other,
        };
        self.words[hint as usize].get_or_insert((found.start as u16, found.end as u16));
    }
}
