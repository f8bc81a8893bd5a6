//! Finds the URLs whose query shows that they are endless or costly.
//!
//! A parameter either names a thing, as in `/?p=5`, or asks for a view of one, as in `/shop?sort=price`. Where that is
//! in doubt, it is taken to name one.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};

use super::urls::{Findings, Kind, LEAST_URLS, Piece::Logged, Piece::Own, Scope, Url, Urls};
use super::words::{
    KeyWord, has_version_hash, is_a_program, is_a_url, is_number, is_short_hash, key_word, number, reach_the_future,
    year_of_date,
};

/// A parameter that so many paths have is not what tells their pages apart.
const MANY_PATHS: usize = 5;

/// A shorter key is the end of too many others for `?*key=`.
const LEAST_BYTES_OF_A_KEY: usize = 4;

type Keys<'a> = BTreeMap<&'a [u8], Key<'a>>;
type ViewKeys<'a> = HashMap<&'a [u8], Kind>;

/// How one key is used, on the whole site or on one path.
#[derive(Default)]
struct Key<'a> {
    members: Vec<usize>,
    values: HashSet<&'a [u8]>,
    paths: HashSet<&'a [u8]>,
}

/// All URLs with a query that have one path.
struct Program<'a> {
    urls: &'a Urls<'a>,
    members: &'a [usize],
    keys: Keys<'a>,
    /// A hash of each one's parameters, in whatever order they stand.
    queries: HashSet<u64>,
    /// The last segments of the site's pages.
    page_names: &'a HashSet<&'a [u8]>,
}

pub fn find(urls: &Urls, year_of_the_log: u32, findings: &mut Findings) {
    // An asset's parameters are no evidence. But a forge has pages about its stylesheets, which are marked by now.
    let is_judged = |index: &usize| {
        let url = &urls.all[*index];
        !url.parameters.is_empty() && (!url.is_asset || findings.kinds[*index].is_some())
    };
    let mut with_queries: Vec<usize> = (0..urls.all.len()).filter(is_judged).collect();
    with_queries.sort_by_key(|index| urls.all[*index].path);
    let keys = keys_of(urls, &with_queries);
    let everywhere: ViewKeys = keys
        .iter()
        .filter_map(|(name, key)| Some((*name, key.kind_everywhere(name, urls, year_of_the_log)?)))
        .collect();
    let names = urls.pages.iter().filter_map(|page| page.rsplit(|byte| *byte == b'/').next());
    let page_names = names.filter(|name| !is_number(name)).collect();

    for members in with_queries.chunk_by(|one, other| urls.all[*one].path == urls.all[*other].path) {
        let program = (members.len() >= LEAST_URLS).then(|| Program::new(urls, members, &page_names));
        let here = program.as_ref().map(|program| program.view_keys(&everywhere)).unwrap_or_default();
        let kind_of = |key: &[u8]| everywhere.get(key).or(here.get(key)).copied();
        for (index, url) in members.iter().map(|index| (*index, &urls.all[*index])) {
            for (place, (key, kind)) in
                url.parameters.iter().enumerate().filter_map(|(place, (key, _))| Some((place, (key, kind_of(key)?))))
            {
                findings.mark(index, kind);
                propose_key(url, key, place == 0, findings);
            }
        }
        program.inspect(|program| program.find_wider_patterns(&kind_of, findings));
    }
}

fn keys_of<'a>(urls: &'a Urls, members: &[usize]) -> Keys<'a> {
    let mut keys = Keys::new();
    for (index, url) in members.iter().map(|index| (*index, &urls.all[*index])) {
        for (name, value) in &url.parameters {
            let key = keys.entry(name).or_default();
            key.members.push(index);
            key.values.insert(value);
            key.paths.insert(url.path);
        }
    }
    keys
}

impl Key<'_> {
    fn kind_everywhere(&self, name: &[u8], urls: &Urls, year_of_the_log: u32) -> Option<Kind> {
        let (meaning, is_spread) = (key_word(name), self.paths.len() >= MANY_PATHS);
        let is_no_name = |(other, _): &(&[u8], _)| *other == name || key_word(other) == Some(KeyWord::View);
        let is_alone = || self.members.iter().all(|index| urls.all[*index].parameters.iter().all(is_no_name));
        let has_programs = || self.paths.iter().any(|path| path.is_empty() || is_a_program(path));
        let has_many_values = self.values.len() >= LEAST_URLS;
        let year_in = |value: &[u8]| if name == b"year" { number(value) } else { year_of_date(value, None) };
        match meaning {
            _ if self.most_values(has_version_hash) => Some(Kind::Versions),
            // As in `?sid=5` or `?q=node/5`.
            Some(KeyWord::View) if !is_spread && has_many_values && self.names_things(is_alone(), has_programs()) => {
                None
            }
            Some(KeyWord::View) => Some(Kind::Views),
            Some(KeyWord::Name | KeyWord::Tracking) => None,
            // A diary's articles are named by their dates too.
            _ if has_many_values && self.most_values(|value| year_in(value).is_some()) => {
                let is_endless =
                    reach_the_future(self.values.iter().filter_map(|value| year_in(value)), year_of_the_log);
                (is_endless || urls.are_avoided_by_people(&self.members)).then_some(Kind::Dates)
            }
            _ if has_many_values && self.most_values(is_a_url) && (!is_alone() || !has_programs()) => Some(Kind::Views),
            Some(KeyWord::Page) => {
                (self.values.len() >= 100 && self.most_values(is_number) && !has_programs()).then_some(Kind::Views)
            }
            _ if self.most_values(is_number) && self.values.len() > 2 && !urls.are_avoided_by_people(&self.members) => {
                None
            }
            None => {
                let pages = self.paths.iter().filter(|path| urls.pages.contains(*path)).count();
                (is_spread && (pages * 3 >= self.paths.len() || self.paths.len() >= 4 * MANY_PATHS))
                    .then_some(Kind::Views)
            }
        }
    }

    fn names_things(&self, is_alone: bool, has_programs: bool) -> bool {
        let has_a_slash = |value: &[u8]| value.contains(&b'/') && !is_a_url(value);
        has_programs && self.most_values(has_a_slash) || is_alone && self.most_values(is_number)
    }

    fn most_values(&self, holds: impl Fn(&[u8]) -> bool) -> bool {
        let given = || self.values.iter().filter(|value| !value.is_empty());
        given().filter(|value| holds(value)).count() * 5 > given().count() * 4
    }
}

impl<'a> Program<'a> {
    fn new(urls: &'a Urls, members: &'a [usize], page_names: &'a HashSet<&'a [u8]>) -> Self {
        let existing = members.iter().map(|index| &urls.all[*index]).filter(|url| url.exists);
        let queries = existing.map(|url| hash_of(&url.parameters)).collect();
        Self { urls, members, keys: keys_of(urls, members), queries, page_names }
    }

    /// Those that ask for a view on this path, though they may name a thing on another.
    fn view_keys(&self, everywhere: &ViewKeys) -> ViewKeys<'a> {
        let undecided = || self.keys.iter().filter(|(name, _)| !everywhere.contains_key(*name));
        let is_combined = self.has_filters(&Vec::from_iter(undecided()));
        let kind_of = |name: &[u8], key: &Key| {
            let is_avoided = self.urls.are_avoided_by_people(&key.members);
            let are_numbers = key.most_values(is_number) && key.values.len() > 2;
            let is_redundant = |needs_a_name| {
                let urls = key.members.iter().map(|index| &self.urls.all[*index]);
                urls.filter(|url| self.is_redundant(url, name, needs_a_name, everywhere)).count() * 2
                    >= key.members.len()
            };
            match key_word(name) {
                Some(KeyWord::Name) => None,
                _ if is_combined => Some(Kind::Combinations),
                // Numbers may be pages of a thread, or chapters.
                _ if !are_numbers && is_redundant(true) || is_avoided && is_redundant(false) => Some(Kind::Views),
                _ if key.values.len() < LEAST_URLS || !self.urls.are_costly(&key.members) => None,
                _ => (is_avoided || self.is_a_search(key)).then_some(Kind::Costly),
            }
        };
        undecided().filter_map(|(name, key)| Some((*name, kind_of(name, key)?))).collect()
    }

    /// Whether there are far more URLs than values, and each key can be left out.
    fn has_filters(&self, keys: &[(&&[u8], &Key)]) -> bool {
        let most_values = keys.iter().map(|(_, key)| key.values.len()).max().unwrap_or(0);
        let with_any: HashSet<_> = keys.iter().flat_map(|(_, key)| &key.members).collect();
        let is_optional = |key: &Key| key.members.len() * 20 < with_any.len() * 19;
        let are_dates = keys.iter().any(|(name, _)| **name == b"month");
        let has_names =
            keys.iter().any(|(name, key)| key_word(name) == Some(KeyWord::Name) && key.values.len() == most_values);
        let are_free = are_dates
            || keys.len() >= 4 && with_any.len() >= 20 * most_values
            || keys.iter().all(|(_, key)| is_optional(key));
        keys.len() >= 2 && !has_names && are_free && with_any.len() >= (4 * most_values).max(3 * LEAST_URLS)
    }

    /// Whether the URL's thing has a simpler URL without this key. With `needs_a_name`, a key that could itself be
    /// what names the thing is not redundant.
    fn is_redundant(&self, url: &Url, key: &[u8], needs_a_name: bool, everywhere: &ViewKeys) -> bool {
        let others = url.parameters.iter().filter(|(name, _)| !everywhere.contains_key(name));
        let rivals = others.filter(|(name, _)| needs_a_name || *name != key);
        let Some(name) = rivals.max_by_key(|(name, _)| self.keys[name].values.len()).filter(|(name, _)| *name != key)
        else {
            return false;
        };
        let without_key = url.parameters.iter().filter(|(name, _)| *name != key);
        self.queries.contains(&hash_of(without_key)) || self.has_simple_url(name)
    }

    fn has_simple_url(&self, name: &(&[u8], &[u8])) -> bool {
        self.page_names.contains(name.1) || self.queries.contains(&hash_of([name]))
    }

    /// Free text, on a path that is not where people mostly are.
    fn is_a_search(&self, key: &Key) -> bool {
        let is_free_text = |value: &[u8]| value.contains(&b'+') || memchr::memmem::find(value, b"%20").is_some();
        let has_free_text = key.values.iter().filter(|value| is_free_text(value)).count() * 5 >= key.values.len();
        let are_words = !key.most_values(is_number) && !key.most_values(is_short_hash);
        are_words && self.urls.peoples_share(&key.members) < 0.2 && (self.urls.has_people() || has_free_text)
    }

    /// One rule for all queries of the path, or for all that go beyond a name, in place of one for each key.
    fn find_wider_patterns(&self, kind_of: &dyn Fn(&[u8]) -> Option<Kind>, findings: &mut Findings) {
        let all = || self.members.iter().map(|index| (*index, &self.urls.all[*index]));
        let naming = self.keys.iter().filter(|(name, key)| kind_of(name).is_none() && key.values.len() >= LEAST_URLS);
        let name = naming.max_by_key(|(_, key)| key.members.len()).map(|(name, _)| *name);
        let value_of =
            |url: &'a Url| url.parameters.iter().find(|(key, _)| Some(*key) == name).map(|(_, value)| *value);
        let named_elsewhere =
            all().filter(|(_, url)| value_of(url).is_some_and(|value| self.page_names.contains(value)));
        let has_pages = name.is_some() && named_elsewhere.count() * 3 < self.members.len();

        let is_beyond_a_name = |url: &Url| !has_pages || url.parameters.len() > 1 && Some(url.parameters[0].0) == name;
        let wider: Vec<_> = all().filter(|(_, url)| is_beyond_a_name(url) && !url.path.is_empty()).collect();
        if wider.iter().filter(|(index, _)| findings.kinds[*index].is_some()).count() * 10 >= wider.len() * 9 {
            // If every URL of a thing has a second name, as `?f=1&t=2&sid=…` has, that one must stay allowed.
            let has_one_name = |url: &Url| url.parameters.iter().filter(|(key, _)| kind_of(key).is_none()).count() <= 1;
            if !has_pages || wider.iter().filter(|(_, url)| has_one_name(url)).count() * 10 >= wider.len() * 9 {
                for (index, url) in wider {
                    findings.mark(index, Kind::Views);
                    findings.propose(
                        url,
                        Scope::OnePath,
                        &[Logged(path_as_sent(url)), Own(if has_pages { "?*&" } else { "?" })],
                    );
                }
            }
        }
        for (index, url) in all().filter(|(_, url)| has_pages && url.parameters.len() == 1) {
            self.find_view_in_a_name(index, url, findings);
        }
    }

    /// As in `?title=Special:Links/Ada`.
    fn find_view_in_a_name(&self, index: usize, url: &Url, findings: &mut Findings) {
        let (key, value) = url.parameters[0];
        let Some((view, thing)) = memchr::memchr(b'/', value).map(|slash| value.split_at(slash + 1)) else { return };
        if view.contains(&b':') && self.has_simple_url(&(key, thing)) {
            findings.mark(index, Kind::Views);
            findings.propose(
                url,
                Scope::OnePath,
                &[Logged(path_as_sent(url)), Own("?"), Logged(key), Own("="), Logged(view)],
            );
        }
    }
}

fn hash_of<'a>(parameters: impl IntoIterator<Item = &'a (&'a [u8], &'a [u8])>) -> u64 {
    parameters.into_iter().map(|parameter| FixedState::default().hash_one(parameter)).fold(0, u64::wrapping_add)
}

fn path_as_sent<'a>(url: &Url<'a>) -> &'a [u8] {
    crate::robots::split_query(url.text).0
}

fn propose_key(url: &Url, key: &[u8], is_first: bool, findings: &mut Findings) {
    let before_key = match key.len() {
        LEAST_BYTES_OF_A_KEY.. => "?*",
        _ if is_first => "?",
        _ => "?*&",
    };
    let end = [Own(before_key), Logged(key), Own("=")];
    findings.propose(url, Scope::OnePath, &[&[Logged(path_as_sent(url))], &end[..]].concat());
    findings.propose(url, Scope::WholeSite, &[&[Own("/*")], &end[..]].concat());
    if url.segments.len() > 1 {
        findings.propose(url, Scope::Section, &[&[Logged(url.before(1)), Own("/*")], &end[..]].concat());
    }
}
