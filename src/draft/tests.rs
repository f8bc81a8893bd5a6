//! Made-up sites of several shapes. Their words are invented wherever the structure alone must tell.

use std::net::Ipv4Addr;
use std::time::Duration;

use jiff::Timestamp;

use super::{Draft, LoggedRequest, Sample};
use crate::client::{Class, Registry};
use crate::robots::{Case, Robots};

const FROM_A_SEARCH: &str = "https://www.google.co.uk/";

#[derive(Default)]
struct Log {
    sample: Sample,
    pages: Vec<String>,
    endless: Vec<String>,
    visitors: u32,
}

fn each<A: Clone, B>(outer: impl IntoIterator<Item = A>, inner: impl IntoIterator<Item = B> + Clone) -> Vec<(A, B)> {
    outer.into_iter().flat_map(|one| inner.clone().into_iter().map(move |other| (one.clone(), other))).collect()
}

fn names(count: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(|_| (0..8).map(|_| random.lowercase()).collect()).collect()
}

fn hash(number: u64) -> String {
    crate::text::sha256(&number.to_be_bytes())[..40].into()
}

impl Log {
    fn ask(&mut self, class: Class, url: &str, referer: &str, milliseconds: u64) {
        self.sample.add(&LoggedRequest {
            time: Timestamp::constant(1_767_578_400, 0),
            address: Some(Ipv4Addr::from_bits(self.visitors).into()),
            is_get: true,
            target: url.as_bytes(),
            user_agent: b"GPTBot",
            class,
            referer: referer.as_bytes(),
            status: Some(200),
            bytes: 1000,
            origin_time: Some(Duration::from_millis(milliseconds)),
        });
    }

    /// Pages that must stay allowed.
    fn pages(mut self, urls: impl IntoIterator<Item = String>) -> Self {
        for url in urls {
            self.ask(Class::Ai, &url, "", 30);
            self.pages.push(url);
        }
        self
    }

    fn endless(mut self, milliseconds: u64, urls: impl IntoIterator<Item = String>) -> Self {
        for url in urls {
            self.ask(Class::Ai, &url, "", milliseconds);
            self.endless.push(url);
        }
        self
    }

    fn visit(&mut self, url: &str, referer: &str) {
        self.visitors += 1;
        self.ask(Class::Browser, url, referer, 30);
        self.ask(Class::Browser, "/site.css?ver=3&lang=en", url, 1);
    }

    fn with_people(mut self) -> Self {
        let pages = self.pages.clone();
        pages.iter().cycle().step_by(7).take(300).for_each(|page| self.visit(page, "https://example.org/"));
        self
    }

    fn draft(&self, own: Option<&str>) -> Draft {
        let own = own.map(|own| Robots::parse(own.as_bytes(), Case::Sensitive));
        Draft::new(&self.sample, own.as_ref(), &Registry::built_in(), &Class::ROBOTS).unwrap()
    }

    /// Checks the draft with Google's parser too, and gives its patterns.
    #[track_caller]
    fn rules(&self) -> Vec<String> {
        let Draft { robots_txt, rules, .. } = self.draft(None);
        let ours = Robots::parse(robots_txt.as_bytes(), Case::Sensitive);
        let disallows = |url: &&String| {
            let mut theirs = robotstxt::DefaultMatcher::default();
            let is_allowed = theirs.one_agent_allowed_by_robots(&robots_txt, "GPTBot", &format!("http://a.org{url}"));
            assert_eq!(
                ours.wildcard().unwrap().disallows_as_sent(url.as_bytes(), Case::Sensitive),
                !is_allowed,
                "{url} in {robots_txt}"
            );
            !is_allowed
        };
        assert_eq!(self.pages.iter().find(disallows), None, "{robots_txt}");
        let covered = self.endless.iter().take(3000).filter(disallows).count();
        assert!(covered * 10 >= self.endless.len().min(3000) * 9, "{covered} in {robots_txt}");
        assert!(ours.notices().is_empty());
        rules.into_iter().map(|rule| rule.disallow).collect()
    }
}

fn forge() -> Log {
    let repositories = ["/ada/notes", "/ada/search", "/bob/tool"];
    let files = || each(repositories, names(15));
    let issues =
        each(repositories, 1..30).into_iter().map(|(repository, number)| format!("{repository}/issues/{number}"));
    Log::default()
        .pages(repositories.map(String::from).into_iter().chain(issues))
        .pages(files().iter().map(|(repository, file)| format!("{repository}/src/branch/main/{file}")))
        .pages((0..20).map(|number| format!("/avatars/{}?size=40", hash(number))))
        .endless(
            30,
            each(files(), ["blame", "raw", "commits"])
                .iter()
                .map(|((at, file), view)| format!("{at}/{view}/branch/main/{file}")),
        )
        .endless(
            30,
            each(files(), 0..9).iter().map(|((at, file), commit)| format!("{at}/src/commit/{}/{file}", hash(*commit))),
        )
}

#[test]
fn a_forge_keeps_its_repositories_files_issues_and_avatars() {
    assert_eq!(forge().rules(), ["/*/*/*/commit/", "/*/*/raw/", "/*/*/blame/", "/*/*/commits/"]);
}

#[test]
fn a_wiki_keeps_its_articles_wherever_they_are() {
    for (article, widest) in [("/wiki/", "/seite.php?"), ("/seite.php?titel=", "/seite.php?*&")] {
        let views = each(names(40), ["tun=verlauf", "tun=bearbeiten", "druck=ja", "oldid=7"]);
        let log = Log::default()
            .pages(names(40).iter().map(|name| format!("{article}{name}")))
            .endless(30, views.iter().map(|(name, view)| format!("/seite.php?titel={name}&{view}")))
            .endless(30, names(40).iter().map(|name| format!("{article}Spezial:Links/{name}")));
        assert_eq!(log.rules()[0], widest);
    }
}

#[test]
fn a_parameter_that_names_a_thing_is_left_alone() {
    for form in [
        "/?p=N",
        "/?q=node/N",
        "/a.php?sid=N",
        "/t.php?f=1&t=N",
        "/index.php?option=c&view=article&id=N",
        "/index.php?page=N",
        "/index.php?threads/a-title.N/",
    ] {
        let pages = || (100..300).map(|number| form.replace('N', &number.to_string()));
        let sessions = pages().zip(0..).map(|(page, number)| format!("{page}&PHPSESSID={}", &hash(number)[..32]));
        assert_eq!(Log::default().pages(pages()).rules(), [""; 0], "{form}");
        let mut log = Log::default().endless(30, sessions);
        log.pages.extend(pages());
        assert_eq!(log.rules().len(), 1, "{form}");
    }
}

#[test]
fn articles_stay_allowed_under_any_word_and_in_any_number() {
    let named = |form: &'static str| {
        names(150)
            .into_iter()
            .map(move |name| form.replace('N', &name))
            .map(move |url| url.replace('M', &form.len().to_string()))
    };
    let forms = [
        "/archive/2020/N",
        "/history/NM/",
        "/compare/NM",
        "/calendar/N",
        "/de/docs/N",
        "/en/docs/N",
        "/docs/N",
        "/docs/search/NM",
        "/2025/01/N/",
    ];
    let chapters =
        each(names(12), 1..20).into_iter().map(|(book, chapter)| format!("/read?book={book}s&chapter={chapter}"));
    let log = Log::default()
        .pages(forms.into_iter().flat_map(named))
        .pages(chapters)
        .pages((0..200).map(|number| format!("/log/{number}")));
    assert_eq!(log.rules(), [""; 0]);
    assert_eq!(log.with_people().draft(None).robots_txt, "User-agent: *\nDisallow:\n");
}

#[test]
fn calendars_filters_and_loops_are_found_by_their_shape() {
    let months = each(2020..2040, 1..=12).into_iter().map(|(year, month)| format!("/termine/{year}-{month:02}/"));
    let chosen = |bits: usize| (0..8).filter(move |bit| bits >> bit & 1 == 1);
    let in_queries = (1..256)
        .map(|bits| format!("/laden?{}", Vec::from_iter(chosen(bits).map(|bit| format!("k{bit}=ja"))).join("&")));
    let in_paths =
        (1..256).map(|bits| format!("/liste{}", String::from_iter(chosen(bits).map(|bit| format!("/f{bit}")))));
    let pages =
        each(["termine", "laden", "liste"], names(20)).into_iter().map(|(section, name)| format!("/{section}/{name}"));
    let log = Log::default().pages(pages).endless(30, months).endless(30, in_queries).endless(30, in_paths);
    let log = log.endless(30, (3..30).map(|times| "/hilfe".repeat(times)));
    assert_eq!(log.rules(), ["/laden?", "/liste/*/", "/termine/20", "/*hilfe*hilfe*hilfe"]);
}

#[test]
fn a_date_in_a_parameter_is_a_calendar_only_if_it_reaches_the_future() {
    let articles =
        each(2010..2026, 1..=12).into_iter().map(|(year, month)| format!("/news.php?date={year}-{month:02}-07"));
    let months =
        each(2020..2040, 1..=12).into_iter().map(|(year, month)| format!("/index.php?year={year}&month={month}"));
    let others = (0..100).map(|number| format!("/index.php?view=article&id={number}"));
    assert_eq!(Log::default().pages(articles).pages(others).endless(30, months).rules(), ["/index.php?*year="]);
}

#[test]
fn filters_are_found_within_one_segment_or_one_value() {
    let pairs = || each(names(20), names(20)).into_iter();
    let titles = names(400).chunks(2).map(|words| format!("/seiten/{}", words.join("+"))).collect::<Vec<_>>();
    let log = Log::default()
        .pages(titles.into_iter().chain(["/laden/taschen".into()]))
        .endless(30, pairs().map(|(one, other)| format!("/laden/taschen/{one}+{other}")))
        .endless(30, pairs().skip(50).map(|(one, other)| format!("/schuhe?q=Farbe-{one}/Form-{other}")))
        .endless(30, (0..100).map(|number| format!("/search.php?author_id={number}")));
    assert_eq!(log.rules(), ["/laden/*+", "/schuhe?", "/search.php?"]);
}

#[test]
fn costly_pages_are_disallowed_only_if_people_stay_away_from_them() {
    let site = || Log::default().pages(names(50).into_iter().map(|name| format!("/artikel/{name}"))).with_people();
    let reports = || (0..200).map(|number| format!("/bericht/{number}"));
    let searches = names(200).into_iter().map(|name| format!("/suche?wort={name}"));
    assert_eq!(site().endless(900, reports()).endless(500, searches).rules(), ["/bericht/", "/suche?"]);

    let mut read_by_people = site().endless(900, reports());
    reports().take(30).for_each(|report| read_by_people.visit(&report, "https://example.org/"));
    assert!(read_by_people.draft(None).rules.is_empty());
}

#[test]
fn a_page_on_which_people_arrive_stays_allowed_and_a_scrapers_claim_changes_nothing() {
    let blames = |log: &Log| Vec::from_iter(log.endless.iter().filter(|url| url.contains("/blame/")).cloned());
    let mut log = forge().with_people();
    let found = blames(&log)[0].clone();
    log.visit(&found, FROM_A_SEARCH);
    log.pages.push(found.clone());
    assert!(
        log.rules().contains(&"/*/*/blame/".into())
            && log.draft(None).robots_txt.contains(&format!("Allow: {found}$\n"))
    );

    for url in &blames(&log)[1..] {
        log.visitors += 1;
        log.ask(Class::Browser, url, FROM_A_SEARCH, 30);
    }
    assert!(log.rules().contains(&"/*/*/blame/".into()));

    blames(&log).iter().for_each(|url| log.visit(url, FROM_A_SEARCH));
    let draft = log.draft(None);
    assert!(
        !draft.robots_txt.contains("blame")
            && draft.remarks[0].contains("/*/*/blame/, since people arrive on 45 pages")
    );
}

#[test]
fn a_clients_text_adds_no_line_wildcard_or_escape() {
    for evil in ["a\nDisallow:%20/", "a\rb", "*", "a$", "a#b", "a%2Ab", "a%0Ab", "\x1b[2J", "a b", "é\u{202e}"] {
        let urls = (0..60).flat_map(|number| [format!("/{evil}/{}", hash(number)), format!("/p?sort{evil}={number}a")]);
        let mut log = forge().with_people().endless(30, urls);
        log.visit(&format!("/ada/notes/blame/branch/main/{evil}"), FROM_A_SEARCH);
        let draft = log.draft(None);
        let rules = Vec::from_iter(draft.robots_txt.lines().filter(|line| !line.starts_with("# ")).skip(1));
        assert!(
            rules.iter().all(|rule| rule.starts_with("Disallow: /*/*/")
                || rule.starts_with("Disallow: /bob/")
                || rule.starts_with("Disallow: /ada/search/")
                || *rule == "Disallow: /p?"),
            "{rules:?}"
        );
        assert!(
            (draft.robots_txt + &draft.remarks.concat())
                .bytes()
                .all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte))
        );
    }
}

#[test]
fn the_sites_own_file_is_kept_and_added_to() {
    let log = forge();
    let without_comments = |own| {
        let text = log.draft(Some(own)).robots_txt;
        String::from_iter(text.split_inclusive('\n').filter(|line| !line.contains("robots made")))
    };
    let has = "Disallow: /*/*/*/commit/\nDisallow: /*/*/raw/\nAllow: /*/*/commits/\n";
    let own = format!("# Ours\nUser-agent: *\n# and\nUser-agent: CCBot\n{has}\nUser-agent: X\nDisallow: /");
    assert_eq!(without_comments(&own), own.replace("CCBot\n", "CCBot\nDisallow: /*/*/blame/\n") + "\n");
    assert!(
        without_comments("User-agent: *\r\nDisallow:\r\n").starts_with("User-agent: *\r\nDisallow: /*/*/*/commit/\r\n")
    );
    assert!(
        without_comments("User-agent: X\nDisallow: /").starts_with("User-agent: X\nDisallow: /\n\nUser-agent: *\nDis")
    );
    let drafted = log.draft(None).robots_txt;
    assert_eq!(log.draft(Some(&drafted)).robots_txt, drafted);
}

#[test]
fn the_own_files_other_encoding_groups_and_saving_are_told_truly() {
    let own =
        b"User-agent: *\nUser-agent: CCBot\nDisallow: /caf\xe9/\nDisallow: /*/*/raw/\n\nUser-agent: Xbot\nDisallow: /private\n";
    let own = Robots::parse(own, Case::Sensitive);
    let draft = Draft::new(&forge().sample, Some(&own), &Registry::built_in(), &Class::ROBOTS).unwrap();
    for robots in [&own, &Robots::parse(draft.robots_txt.as_bytes(), Case::Sensitive)] {
        assert!(robots.wildcard().unwrap().disallows_as_sent(b"/caf%E9/menu", Case::Sensitive));
    }
    let raw_files = forge().endless.iter().filter(|url| url.contains("/raw/")).count();
    assert_eq!(draft.remarks[0], format!("Without the new rules, it would have been spared {raw_files} requests."));
    assert!(draft.remarks[1].ends_with("such as Xbot. The file has 1."), "{:?}", draft.remarks);
}

#[test]
fn a_family_is_found_under_a_word_in_another_script() {
    let special = "/wiki/%D0%A1%D0%BB%D1%83%D0%B6%D0%B5%D0%B1%D0%BD%D0%B0%D1%8F:Links/";
    let under = |start: &'static str| names(200).into_iter().map(move |name| format!("{start}%D0%96{name}"));
    let log = Log::default().pages(under("/wiki/")).with_people().endless(30, under(special));
    assert_eq!(log.rules(), [special.replace("/wiki/", "/*/")]);
    assert_eq!(log.draft(None).spared.requests, 200.0);
}

#[test]
fn no_rule_shows_a_token() {
    for (start, token) in [("share", "Zk3Qx9LmP2vT7bNw4RsY8cHd"), ("reset", "a8Kq2z")] {
        for end in ["/list?sort=", "/search/", "?q=", "/"] {
            let urls = names(200).into_iter().map(|name| format!("/{start}/{token}{end}{name}"));
            let articles = names(200).into_iter().map(|name| format!("/blog/{name}"));
            let draft = Log::default().pages(articles).with_people().endless(900, urls).draft(None);
            let shown = serde_json::to_string(&draft).unwrap();
            assert!(!draft.rules.is_empty() && !shown.contains(token), "{shown}");
        }
    }
}

#[test]
fn numbered_writings_stay_allowed_though_only_robots_read_them() {
    let projects = || names(8).into_iter().map(|name| format!("/ada/{name}"));
    let numbered = |word| each(projects(), 1..30).into_iter().map(move |(at, number)| format!("{at}/{word}/{number}"));
    let log = Log::default().pages(projects()).with_people().pages(numbered("issues")).endless(30, numbered("zorp"));
    assert_eq!(log.rules(), ["/*/*/zorp/"]);
}

#[test]
fn a_log_far_longer_than_the_sample_gives_the_same_rules_and_close_figures() {
    let log = forge().endless(30, (0..100_000).map(|number| format!("/ada/notes/blame/commit/{number:040}/a")));
    let draft = log.draft(None);
    assert!(
        draft.is_estimate
            && (draft.spared.requests / 100_400.0 - 1.0).abs() < 0.01
            && log.sample.others.requests.len() <= 25_000
    );
    assert!(log.pages.iter().all(|page| {
        !Robots::parse(draft.robots_txt.as_bytes(), Case::Sensitive).wildcard().unwrap().disallows(page.as_bytes())
    }));
}
