use std::sync::Arc;

use super::file::Robots;
use super::path::{Case, Target};
use super::path_list::PathList;
use super::rule::{Hit, Line};
use super::starred::Effort;
use super::timing::{MINUTES_PER_DAY, Timing, Window};
use crate::diagnostic::Code;

fn parse(text: &str) -> Robots {
    Robots::parse(text.as_bytes(), Case::Sensitive)
}

fn refused(robots: &Robots, path: &str) -> Option<Line> {
    let hit = robots.groups().next()?.judge(&Target::new(path.as_bytes(), robots.case()), &mut Effort::default())?;
    (!hit.allows()).then(|| hit.line())
}

#[track_caller]
fn check(rules: &str, refused_paths: &[&str], allowed_paths: &[&str]) {
    let robots = parse(&format!("User-agent: *\n{rules}"));
    for path in refused_paths {
        assert!(refused(&robots, path).is_some(), "{rules:?} should refuse {path}");
    }
    for path in allowed_paths {
        assert_eq!(refused(&robots, path), None, "{rules:?} should allow {path}");
    }
}

fn codes(text: &str) -> Vec<(Line, Code)> {
    parse(text).notices().iter().map(|notice| (notice.line, notice.code)).collect()
}

fn timing(lines: &str) -> Arc<Timing> {
    Arc::clone(&parse(&format!("User-agent: *\n{lines}")).wildcard().unwrap().timing)
}

mod rfc {
    use super::*;

    #[test]
    fn the_longest_rule_wins_and_allow_wins_a_tie() {
        check("Disallow: /shop\nAllow: /shop/open", &["/shop", "/shopping"], &["/shop/open/1", "/Shop", "/"]);
        check("Disallow: /same\nAllow: /same", &[], &["/same"]);
        check("Allow: /doc\nDisallow: /*.html", &["/doc.html"], &["/doc"]);
        check("Disallow:", &[], &["/"]);
    }

    #[test]
    fn star_and_dollar() {
        check("Disallow: /*.zip$", &["/a/b.zip", "/a.zip.zip"], &["/a.zip?x", "/a.zip.html"]);
        check("Disallow: /\nAllow: /$", &["/a"], &["/"]);
        check("Disallow: /a*a$", &["/aa"], &["/a"]);
        check("Disallow: /a*$", &["/a", "/abc"], &["/b"]);
        check("Disallow: /a$b", &["/a$b"], &["/a"]);
    }

    #[test]
    fn an_octet_equals_its_escape() {
        check("Disallow: /größe", &["/größe", "/gr%C3%B6%c3%9fe"], &["/grosse"]);
        check("Disallow: /%61b", &["/ab", "/a%62"], &[]);
        check("Disallow: /a%2A", &["/a*", "/a%2a"], &["/ab"]);
        check("Disallow: /a%24", &["/a$b"], &["/a"]);
        check("Disallow: /go?to=https://x", &["/go?to=https://x", "/go?to=https%3A%2F%2Fx"], &[]);
        check("Disallow: /go?to=%2Fx", &["/go?to=/x"], &[]);
        check("Disallow: /a%3Db", &["/a=b"], &[]);
    }

    #[test]
    fn an_escaped_delimiter_is_not_a_delimiter() {
        check("Disallow: /*%2F", &["/a%2fb"], &["/a/b"]);
        check("Disallow: /*?", &["/a?b"], &["/a%3Fb"]);
        check("Disallow: /*sort=", &["/a?sort=1"], &["/in?next=sort%3D1"]);
        check("Disallow: /ab", &[], &["/%2561b"]);
    }

    #[test]
    fn groups_for_one_name_merge() {
        let robots = parse("User-agent: A\nUser-agent: B\nDisallow: /1\nUser-agent: a\nDisallow: /2\nAllow: /1/x\n");
        assert_eq!(robots.named().iter().count(), 2);
        assert_eq!(["/1", "/2", "/1/x"].map(|path| refused(&robots, path)), [Some(3), Some(5), None]);
    }

    #[test]
    fn a_sitemap_or_a_blank_line_does_not_end_the_names() {
        let text = "User-agent: A\nSitemap: /s\n\nUser-agent: B\nDisallow: /\n";
        assert_eq!(refused(&parse(text), "/"), Some(5));
        assert_eq!(codes(text), [(4, Code::BlankInGroup)]);
    }
}

mod extensions {
    use super::*;

    #[test]
    fn every_way_of_saving_reads_alike() {
        let clean = "User-agent: *\n# é\nDisallow: /é\n";
        let utf16 = |order: fn(u16) -> [u8; 2]| format!("\u{feff}{clean}").encode_utf16().flat_map(order).collect();
        let files: [Vec<u8>; 6] = [
            format!("\u{feff}{clean}").into(),
            clean.replace('\n', "\r\n").into(),
            clean.replace('\n', "\r").into(),
            clean.replace(": ", " :\u{a0}\t").into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for file in files {
            let robots = Robots::parse(&file, Case::Sensitive);
            assert_eq!((refused(&robots, "/%C3%A9"), robots.notices()), (Some(3), &[][..]), "{file:?}");
        }
    }

    #[test]
    fn slips_are_read_as_meant_and_reported() {
        for text in ["useragent: *\nDisalow: /x", "user agent *\nDisallow /x", "USER_AGENT:*\ndissallow:/x"] {
            assert_eq!(refused(&parse(text), "/x"), Some(2), "{text}");
            assert_eq!(codes(text), [(1, Code::Misspelt), (2, Code::Misspelt)]);
        }
        check("Disallow: list.htm", &["/list.htm"], &["/a/list.htm"]);
        check("Disallow: https://example.org/a", &[], &["/a", "/https://example.org/a"]);
    }

    #[test]
    fn a_bad_line_costs_only_itself() {
        let text = "Disallow: /a\nUser-agent: *\nAllow us to explain\nRequest-rate: 10\nDisallow: /b\n";
        assert_eq!(codes(text), [(1, Code::OutsideGroup), (3, Code::NotUnderstood), (4, Code::BadValue)]);
        assert_eq!(["/a", "/b"].map(|path| refused(&parse(text), path)), [None, Some(5)]);
    }

    #[test]
    fn a_timing_line_or_a_bare_disallow_ends_the_names() {
        let text = "User-agent: *\nCrawl-delay: 1\nUser-agent: B\nDisallow: /\n";
        assert_eq!((refused(&parse(text), "/"), codes(text)), (None, vec![(1, Code::Grouping)]));
        assert_eq!(refused(&parse("User-agent: *\nDisallow\nUser-agent: B\nDisallow: /\n"), "/"), None);
        assert_eq!(refused(&parse("User-agent: * Disallow: /x\nUser-agent: B\nDisallow: /\n"), "/"), None);
    }

    #[test]
    fn names_lose_only_their_version_and_star() {
        let robots = parse("User-agent: Yahoo! Slurp\nUser-agent: Foo/1.0 (x)\nUser-agent: Bar*\nUser-agent: A/B\n");
        let names: Vec<&str> = robots.named().iter().map(|group| group.name.as_str()).collect();
        assert_eq!(names, ["Yahoo! Slurp", "Foo", "Bar", "A/B"]);
    }

    #[test]
    fn a_path_is_also_judged_as_an_origin_resolves_it() {
        let spellings = [
            "//hidden",
            "/a/../hidden",
            "/./hidden",
            "/a/%2e%2E/hidden",
            "/a/..%2Fhidden",
            "/a\\..\\hidden",
            "/../hidden",
        ];
        check("Disallow: /hidden", &spellings, &["/a?b=/../hidden", "/.hidden"]);
        check("Disallow: /hidden", &["/hidden/../open", "/a%5Cb/../hidden", "/a%2Fb/../hidden"], &[]);
        check("Disallow: /dir/$", &["/dir/x/..", "/dir/."], &["/dir"]);
    }

    #[test]
    fn a_path_is_also_judged_without_its_parameters() {
        let spellings = ["/x/..;/hidden/a", "/hidden;a=b/c", "/;/hidden/", "/x/%2e%2e;v=1/hidden/", "/x/..%3B/hidden/"];
        check("Disallow: /hidden/", &spellings, &["/open;/hidden/", "/open?a;/../hidden/"]);
    }

    #[test]
    fn a_site_may_ignore_case() {
        let robots = Robots::parse(b"User-agent: *\nDisallow: /Admin/x", Case::Insensitive);
        assert_eq!(["/aDMIN/X", "/%41dmin%2fx"].map(|path| refused(&robots, path)), [Some(2); 2]);
    }

    #[test]
    fn rates_in_all_their_spellings() {
        let limit = |line: &str| timing(line).limits(0).first().map(|limit| (limit.burst, limit.interval.0));
        assert_eq!(limit("Request-rate: 1/10"), Some((1, 10_000_000)));
        assert_eq!(limit("Request-rate: 100 / 15M"), Some((100, 9_000_000)));
        assert_eq!(limit("Request-rate: 24/d"), Some((24, 3_600_000_000)));
        assert_eq!(limit("Crawl-delay: .5"), Some((1, 500_000)));
        for none in [
            "Crawl-delay: 0",
            "Crawl-delay: -1",
            "Crawl-delay: inf",
            "Crawl-delay: 1e9",
            "Request-rate: 0/5",
            "Request-rate: 1/0",
            "Request-rate: 1/5x",
        ] {
            assert_eq!(limit(none), None, "{none}");
        }
    }

    #[test]
    fn a_covering_window_replaces_plain_rates_but_not_the_delay() {
        let timing = timing("Request-rate: 1/1h\nRequest-rate: 1/1s 2300-0059\nCrawl-delay: 2");
        let lines = |minute| timing.limits(minute).iter().map(|limit| limit.line).collect::<Vec<_>>();
        assert_eq!([lines(59), lines(60)], [[4, 3], [4, 2]]);
    }

    #[test]
    fn windows_in_all_their_spellings() {
        for text in ["0400-0845", "04:00-08:45", "0400 - 0845", "0400 0845", "400-845", "4.00\u{2013}8.45"] {
            assert_eq!(Window::parse(text).unwrap().to_string(), "0400-0845");
        }
        assert_eq!(Window::parse("0000-2400").unwrap().minutes(), MINUTES_PER_DAY);
        for text in ["", "0400", "4-8", "0460-0500", "2500-0100", "0100-0200-0300", "é1-é2"] {
            assert_eq!(Window::parse(text), None, "{text}");
        }
    }

    #[test]
    fn visit_times_add_up_and_name_the_next_to_open() {
        let timing = timing("Visit-time: 2200-0200\nVisit-time: 1200-1259");
        let closed = [120, 121, 779, 780].map(|minute| timing.closed_by(minute).map(|(_, line)| line));
        assert_eq!(closed, [None, Some(3), None, Some(2)]);
    }

    #[test]
    fn a_web_page_is_one_error() {
        assert_eq!(codes("<!DOCTYPE html>\n<p>Not found</p>\n"), [(1, Code::Html)]);
    }

    #[test]
    fn notices_and_timing_lines_are_capped() {
        assert_eq!(codes(&"junk\n".repeat(5000)).len(), 1001);
        assert_eq!(timing(&"Crawl-delay: 1\n".repeat(99)).len(), 64);
    }
}

/// The definition, with no thought for speed.
fn naive_match(pattern: &[u8], path: &[u8]) -> bool {
    match pattern {
        [] => true,
        [b'$'] => path.is_empty(),
        [b'*', rest @ ..] => (0..=path.len()).any(|skip| naive_match(rest, &path[skip..])),
        [first, rest @ ..] => path.first() == Some(first) && naive_match(rest, &path[1..]),
    }
}

#[test]
fn the_compiled_matcher_agrees_with_a_naive_one() {
    let mut random = fastrand::Rng::with_seed(9309);
    let mut draw = |alphabet: &[u8], longest: usize| -> String {
        let tail = (0..random.usize(..=longest)).map(|_| char::from(alphabet[random.usize(..alphabet.len())]));
        std::iter::once('/').chain(tail).collect()
    };
    let mut matched = 0;
    for round in 0..600 {
        let rules: Vec<(bool, String)> = (0..round % 60).map(|at| (at % 3 == 0, draw(b"aabb/.**$", 7))).collect();
        let lines =
            rules.iter().map(|(allow, value)| format!("{}: {value}\n", if *allow { "Allow" } else { "Disallow" }));
        let robots = parse(&format!("User-agent: *\n{}", lines.collect::<String>()));
        for _ in 0..60 {
            let path = draw(b"aabb/.$", 9);
            let matching =
                rules.iter().zip(2..).filter(|((_, value), _)| naive_match(value.as_bytes(), path.as_bytes()));
            let best = matching.max_by_key(|((allow, value), line)| (value.len(), *allow, std::cmp::Reverse(*line)));
            let hit = robots.wildcard().unwrap().longest_match(path.as_bytes(), &mut Effort::default());
            assert_eq!(
                hit.map(|hit| (hit.allows(), hit.line())),
                best.map(|((allow, _), line)| (*allow, line)),
                "{rules:?} {path}"
            );
            matched += usize::from(hit.is_some());
        }
    }
    assert!((10_000..35_000).contains(&matched), "the test should see both outcomes often: {matched}");
}

#[test]
fn an_escaped_star_is_no_wildcard_among_few_rules_or_many() {
    for others in [0, 20] {
        let others: String = (0..others).map(|number| format!("Disallow: /*-{number}\n")).collect();
        check(&format!("{others}Disallow: /a*b%2Ac$"), &["/a/b*c", "/ab%2ac"], &["/abxc", "/ab%252Ac"]);
    }
}

#[test]
fn every_line_is_found_again_however_the_lines_end() {
    let gaps = ["\n", "\r\n", "\r", " # a\r\n\r\n", &"\n".repeat(200), &format!("\n#{}\r\n", "-".repeat(300))];
    let mut random = fastrand::Rng::with_seed(1);
    let text: String =
        (0..2000).map(|number| format!(" Allow: /{number}{}", gaps[random.usize(..gaps.len())])).collect();
    let robots = parse(&text);
    assert_eq!(robots.lines().len(), 2000);
    for (number, line) in robots.lines().enumerate() {
        assert_eq!((robots.place(line), &*robots.quote(line)), (Some(number), &*format!("Allow: /{number}")));
    }
}

#[test]
fn hundreds_of_stars_are_not_retried() {
    // A backtracking matcher would not finish this.
    let rule = format!("Disallow: /{}b", "*a".repeat(500));
    check(&rule, &[&format!("/{}b", "a".repeat(60_000))], &[&format!("/b{}", "a".repeat(60_000))]);
}

#[test]
fn a_sites_own_pattern_reaches_into_the_query_only_if_it_speaks_of_one() {
    for (pattern, listed, unlisted) in [
        ("*.css$", &["/a.css"][..], &["/a?.css", "/a?x=.css", "/a.css?v=1", "/a;.css", "/a.css/../b"][..]),
        ("/*/static/", &["/a/static/b?c"], &["/a?/static/"]),
        ("*.css?", &["/a.css?v=1", "/a.css?"], &["/a?x=.css?", "/a.css"]),
        ("/feed*?*format=rss$", &["/feeds?a&format=rss", "/feed?format=rss"], &["/a?format=rss", "/feed?format=rss&b"]),
        ("/*?to=/a", &["/b?to=/a", "/b?to=%2Fa"], &["/b?c?to=/a"]),
        ("*utm_source=", &["/a?b&utm_source=c"], &["/a"]),
    ] {
        let list = PathList::new([pattern], Case::Sensitive);
        let contains = |target: &&str| list.contains(&Target::new(target.as_bytes(), Case::Sensitive));
        assert!(listed.iter().all(contains), "{pattern} should list {listed:?}");
        assert!(!unlisted.iter().any(contains), "{pattern} should list none of {unlisted:?}");
    }
}

#[test]
fn a_long_path_meets_few_of_many_rules_and_gains_nothing_by_using_up_the_effort() {
    let effort_lasts = |robots: &Robots, path: &str| {
        let mut effort = Effort::default();
        let hit = robots.wildcard().unwrap().judge(&Target::new(path.as_bytes(), Case::Sensitive), &mut effort);
        (!effort.is_used_up(), hit.map(Hit::allows))
    };
    let rules: String = (0..5000).map(|number| format!("Disallow: /*?*filter_by=*&p{number}=\n")).collect();
    let sharing_a_word = parse(&format!("User-agent: *\n{rules}"));
    let filler = "&p0123456789x".repeat(4000);
    assert_eq!(effort_lasts(&sharing_a_word, &format!("/a/..//b?filter_by=1{filler}")), (true, None));
    let every_word: String = (0..5000).map(|number| format!("&p{number}=")).collect();
    assert_eq!(effort_lasts(&sharing_a_word, &format!("/?{every_word}filter_by=")), (false, Some(false)));

    let blocks = (0..5000).map(|number| format!("User-agent: *\nUser-agent: N{number}Bot\nDisallow: /*-{number}x\n"));
    let scattered = parse(&blocks.collect::<String>());
    assert_eq!(effort_lasts(&scattered, &format!("/{filler}-")), (true, None));
    assert_eq!(effort_lasts(&scattered, &format!("/{filler}-4999x")), (true, Some(false)));
    assert_eq!(
        ["/-0x", "/-1x"].map(|path| scattered.group_named("N0Bot").unwrap().disallows(path.as_bytes())),
        [true, false]
    );
}
