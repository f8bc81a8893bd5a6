//! Finds the URLs whose path shows that they are endless or costly.
//!
//! A family is all URLs with one word at one depth, as `blame` is in `/*/*/blame/`.

use foldhash::{HashMap, HashSet};

use super::urls::{Findings, Kind, LEAST_URLS, Piece, Piece::Logged, Piece::Own, Scope, Url, Urls};
use super::words::{
    PathWord, has_version_hash, is_an_archive, is_number, is_short_hash, path_word, reach_the_future, year_of_date,
};

const DEEPEST_WORD: usize = 5;

/// A family lies under so many pages if it is a part of each, as the history of an article is.
const MANY_PARENTS: usize = 5;

struct Family<'a> {
    depth: usize,
    word: &'a [u8],
    members: Vec<usize>,
}

type Text<'a> = &'a [u8];

struct Paths<'a> {
    urls: &'a Urls<'a>,
    /// For what stands before and after a word: that word, or `None` if there are several.
    words_between: HashMap<(Text<'a>, Text<'a>), Option<Text<'a>>>,
}

pub fn find(urls: &Urls, year_of_the_log: u32, findings: &mut Findings) {
    let mut paths = Paths { urls, words_between: HashMap::default() };
    let mut families = HashMap::<(usize, &[u8]), Vec<usize>>::default();
    for (index, url) in urls.all.iter().enumerate() {
        find_version(index, url, findings);
        find_repetition(index, url, findings);
        let words = url.segments.iter().copied().enumerate().take(DEEPEST_WORD);
        for (depth, word) in words.take_while(|(_, word)| !has_version_hash(word)).filter(|(_, word)| !is_number(word))
        {
            families.entry((depth, word)).or_default().push(index);
            let between = paths.words_between.entry((url.before(depth), url.after(depth))).or_insert(Some(word));
            between.take_if(|known| *known != word);
        }
    }
    let families = families.into_iter().filter(|(_, members)| members.len() >= LEAST_URLS);
    let mut families: Vec<_> = families.map(|((depth, word), members)| Family { depth, word, members }).collect();
    families.sort_by_key(|family| (family.depth, family.word));

    find_calendars(urls, year_of_the_log, findings);
    for family in &families {
        match paths.kind_of(family) {
            Some(kind) => paths.mark(family, kind, findings),
            None => {
                paths.find_combinations(family, findings);
                paths.find_joined_filters(family, findings);
            }
        }
    }
}

impl<'a> Paths<'a> {
    fn kind_of(&self, family: &Family) -> Option<Kind> {
        let (urls, Family { depth, word, members }) = (self.urls, family);
        let (depth, meaning) = (*depth, path_word(word));
        let has_writings = meaning == Some(PathWord::Writings);
        let most = |holds: &dyn Fn(&Url) -> bool| {
            self.members(family).filter(|url| holds(url)).count() * 5 >= members.len() * 3
        };
        let is_a_view = |url: &Url| self.is_a_view(url, depth);
        // `/history/rome` and `/geography/rome` may both be articles.
        let may_be_a_subject = || {
            let of_its_own = self.members(family).filter(|url| !is_a_view(url) && !is_generated(url, depth));
            depth == 0 && (of_its_own.count() * 10 > members.len() || urls.peoples_share(members) > 0.05)
        };
        let may_be_a_view = (meaning == Some(PathWord::MaybeView) || word.contains(&b':')) && !may_be_a_subject();
        if meaning == Some(PathWord::Assets) || meaning.is_some() && !has_writings && self.has_views_of_its_own(family)
        {
            return None;
        }
        let is_a_chapter = || {
            let is_a_plain_page = |url: &Url| url.segments.len() == depth + 2 && url.parameters.is_empty();
            let parent = urls.all[members[0]].before(depth);
            depth > 0
                && self.members(family).all(|url| url.before(depth) == parent)
                && most(&|url| {
                    is_a_plain_page(url)
                        && !is_a_view(url)
                        && !is_generated(url, depth)
                        && !is_number(url.segments[depth + 1])
                })
        };
        if meaning == Some(PathWord::View)
            && !is_a_chapter()
            && most(&|url| !url.after(depth).is_empty() || !url.parameters.is_empty())
            || may_be_a_view && most(&|url| is_a_view(url) || is_generated(url, depth))
        {
            return Some(Kind::Views);
        }
        if most(&|url| url.is_asset) || self.is_a_section(family) {
            return None;
        }
        let is_avoided = urls.are_avoided_by_people(members);
        let are_copies = || most(&|url| !url.after(depth).is_empty() && is_a_view(url));
        if urls.are_costly(members) && (is_avoided || are_copies() && self.has_cheap_originals(family)) {
            return Some(Kind::Costly);
        }
        let is_numbered =
            |url: &Url| url.segments.get(depth + 1).is_some_and(|next| is_number(next) || is_short_hash(next));
        (is_avoided && !has_writings && most(&is_numbered) && self.multiplies_its_parents(family))
            .then_some(Kind::Views)
    }

    fn members(&self, family: &Family) -> impl Iterator<Item = &'a Url<'a>> {
        family.members.iter().map(|member| &self.urls.all[*member])
    }

    /// Whether the log has the same path without the word, or with another word in its place.
    fn is_a_view(&self, url: &Url, depth: usize) -> bool {
        let (before, after) = (url.before(depth), url.after(depth));
        let has_a_name = url.segments[depth + 1..].iter().any(|segment| !is_number(segment));
        has_a_name && self.words_between.get(&(before, after)) == Some(&None)
            || (has_a_name || after.is_empty()) && self.urls.pages.contains(&[before, after].concat()[..])
    }

    /// Otherwise they are all alike, as translations are, and none of them is the view of another.
    fn has_cheap_originals(&self, family: &Family) -> bool {
        let places: HashSet<_> =
            self.members(family).map(|url| (url.before(family.depth), url.after(family.depth))).collect();
        let is_an_original = |url: &Url| {
            url.segments.get(family.depth).is_some_and(|word| *word != family.word)
                && places.contains(&(url.before(family.depth), url.after(family.depth)))
        };
        let originals: Vec<_> =
            (0..self.urls.all.len()).filter(|index| is_an_original(&self.urls.all[*index])).collect();
        let seconds = |members: &[usize]| {
            let mut times: Vec<f64> = members.iter().filter_map(|member| self.urls.all[*member].seconds).collect();
            times.sort_by(f64::total_cmp);
            times.get(times.len() / 4).copied()
        };
        seconds(&originals).zip(seconds(&family.members)).is_some_and(|(original, own)| own >= 4.0 * original)
    }

    /// A repository may be called `search`, and then has `blame` and `raw` below it.
    fn has_views_of_its_own(&self, family: &Family) -> bool {
        let is_a_view_word = |word: &&[u8]| matches!(path_word(word), Some(PathWord::View | PathWord::MaybeView));
        let below = self
            .members(family)
            .flat_map(|url| url.segments.iter().copied().skip(family.depth + 1).take(2 - family.depth.min(1)));
        family.depth <= 1 && below.filter(is_a_view_word).collect::<HashSet<_>>().len() >= 3
    }

    /// Whether it is near the root and has a page far above its others, as an owner or a repository has.
    fn is_a_section(&self, family: &Family) -> bool {
        let has_a_front_page = |url: &Url| {
            (family.depth + 1..url.segments.len().saturating_sub(1))
                .any(|depth| self.urls.pages.contains(url.before(depth)))
        };
        family.depth <= 1 && self.members(family).any(has_a_front_page)
    }

    fn multiplies_its_parents(&self, family: &Family) -> bool {
        let parents: HashSet<_> = self.members(family).map(|url| url.before(family.depth)).collect();
        let pages = parents.iter().filter(|parent| self.urls.pages.contains(*parent)).count();
        pages >= MANY_PARENTS && family.members.len() >= 5 * parents.len()
    }

    fn mark(&self, family: &Family, kind: Kind, findings: &mut Findings) {
        for (index, url) in family.members.iter().copied().zip(self.members(family)) {
            // The page `/wiki/search` is an article, whatever lies below that word.
            let is_bare = url.after(family.depth).is_empty() && url.parameters.is_empty();
            if !is_bare || self.is_a_view(url, family.depth) || kind == Kind::Costly {
                findings.mark(index, kind);
                let end = match url.text.get(url.before(family.depth + 1).len()) {
                    Some(b'/') => "/",
                    Some(b'?') => "?",
                    _ => "$",
                };
                propose_around(url, family.depth, &[Own(end)], findings);
            }
        }
    }

    /// Filters in a path, as in `/shop/red/large/`: each part may be the last, or have others after it.
    fn find_combinations(&self, family: &Family, findings: &mut Findings) {
        let parts_of = |url: &'a Url| &url.segments[family.depth + 1..];
        let is_combined = |index: &usize| {
            let parts = parts_of(&self.urls.all[*index]);
            findings.kinds[*index].is_none() && parts.len() >= 2 && !parts.iter().any(|part| is_number(part))
        };
        let combined: Vec<usize> = family.members.iter().copied().filter(is_combined).collect();
        if family.depth > 2 || combined.len() < 10 * LEAST_URLS {
            return;
        }
        let (mut inner, mut last) = (HashSet::<&[u8]>::default(), HashSet::<&[u8]>::default());
        for (end, others) in combined.iter().filter_map(|index| parts_of(&self.urls.all[*index]).split_last()) {
            last.insert(end);
            inner.extend(others);
        }
        if combined.len() >= 5 * inner.union(&last).count() && inner.intersection(&last).count() * 2 >= last.len() {
            for index in combined {
                findings.mark(index, Kind::Combinations);
                for end in ["/*/", "/*/*/"] {
                    propose_around(&self.urls.all[index], family.depth, &[Own(end)], findings);
                }
            }
        }
    }

    /// Filters in the last segment, as in `/shop/red+large`. Titles that are joined so have far more different words.
    fn find_joined_filters(&self, family: &Family, findings: &mut Findings) {
        for (joint, end) in [(b'+', "/*+"), (b',', "/*,")] {
            let last_of = |index: &usize| self.urls.all[*index].segments[family.depth + 1..].last().copied();
            let is_joined = |index: &&usize| last_of(index).is_some_and(|last| last.contains(&joint));
            let joined: Vec<usize> = family.members.iter().filter(is_joined).copied().collect();
            let words = joined.iter().filter_map(last_of).flat_map(|last| last.split(|byte| *byte == joint));
            if family.depth == 0 && joined.len() >= 10 * words.collect::<HashSet<_>>().len().max(LEAST_URLS) {
                for index in joined {
                    findings.mark(index, Kind::Combinations);
                    propose_around(&self.urls.all[index], family.depth, &[Own(end)], findings);
                }
            }
        }
    }
}

/// Whether a program has made up what follows the word.
fn is_generated(url: &Url, depth: usize) -> bool {
    let is_made_up = |segment: &&[u8]| {
        is_short_hash(segment) || is_an_archive(segment) || memchr::memmem::find(segment, b"...").is_some()
    };
    has_version_hash(url.text) || url.segments[depth + 1..].iter().any(is_made_up)
}

fn find_version(index: usize, url: &Url, findings: &mut Findings) {
    let Some(depth) = url.segments.iter().position(|segment| has_version_hash(segment)) else { return };
    if url.is_asset && path_word(url.segments[depth.saturating_sub(1)]) != Some(PathWord::View) {
        return;
    }
    findings.mark(index, Kind::Versions);
    if depth >= 1 {
        propose_around(url, depth - 1, &[Own("/")], findings);
    }
    if depth >= 3 {
        propose_around(url, depth - 2, &[Own("/"), Logged(url.segments[depth - 1]), Own("/")], findings);
    }
}

/// A relative link on a page that answers for any path leads to `/a/b/a/b/a/b`.
fn find_repetition(index: usize, url: &Url, findings: &mut Findings) {
    let is_repeated = |word: &&&[u8]| word.len() >= 3 && url.segments.iter().filter(|other| other == word).count() >= 3;
    if let Some(word) = url.segments.iter().take(DEEPEST_WORD).find(is_repeated).filter(|word| !is_number(word)) {
        findings.mark(index, Kind::Combinations);
        findings.propose(url, Scope::WholeSite, &[&[Own("/")], &[[Own("*"), Logged(word)]; 3].concat()[..]].concat());
    }
}

/// Paths that end in a date, if they reach into years in which nothing has been written.
fn find_calendars(urls: &Urls, year_of_the_log: u32, findings: &mut Findings) {
    let mut calendars = HashMap::<(usize, &[u8]), Vec<(usize, u32)>>::default();
    for (index, url) in urls.all.iter().enumerate() {
        let is_last = |depth: usize| url.segments[depth + 1..].iter().all(|part| is_number(part) && part.len() <= 2);
        let date_at = |depth: usize| {
            let year = year_of_date(url.segments[depth], url.segments.get(depth + 1).copied())?;
            is_last(depth).then_some((depth, year))
        };
        if let Some((depth, year)) = (1..url.segments.len()).find_map(date_at) {
            calendars.entry((depth, url.segments[depth - 1])).or_default().push((index, year));
        }
    }
    for ((depth, word), members) in calendars {
        let years = || members.iter().map(|(_, year)| *year);
        // An archive of old newspapers has early dates too.
        let is_early = years().filter(|year| *year < 1980).count() >= LEAST_URLS
            && urls.are_avoided_by_people(&Vec::from_iter(members.iter().map(|(index, _)| *index)));
        let is_named = path_word(word) == Some(PathWord::Calendar) && members.len() >= LEAST_URLS;
        if is_named || is_early || reach_the_future(years(), year_of_the_log) {
            for (index, _) in members {
                let url = &urls.all[index];
                findings.mark(index, Kind::Dates);
                // The century, or else the decades in which no article lies under a date.
                for digits in [2, 3] {
                    propose_around(url, depth - 1, &[Own("/"), Logged(&url.segments[depth][..digits])], findings);
                }
            }
        }
    }
}

/// Proposes the word at this depth with `end` after it: once after wildcards, and once after the URL's own start.
fn propose_around(url: &Url, depth: usize, end: &[Piece], findings: &mut Findings) {
    if url.segments[..=depth].iter().any(|segment| segment.is_empty()) {
        return;
    }
    let word = [Own("/"), Logged(url.segments[depth])];
    findings.propose(url, Scope::Family, &[&vec![Own("/*"); depth], &word[..], end].concat());
    if depth > 0 {
        findings.propose(url, Scope::OnePath, &[&[Logged(url.before(depth))], &word[..], end].concat());
    }
}
