use crate::support::*;

/// Each finding as `LINE code`.
fn findings(robots: &str) -> Vec<String> {
    let outcome = robotgate(&["check", "--json", "--robots", "/dev/stdin"], robots.as_bytes()).json();
    let problems = outcome["problems"].as_array().unwrap().iter().filter(|problem| problem["severity"] != "note");
    problems.map(|problem| format!("{} {}", problem["line"], problem["code"].as_str().unwrap())).collect()
}

fn check(robots: &str, flags: &[&str]) -> Outcome {
    robotgate(&[&["check", "--robots", "/dev/stdin"], flags].concat(), robots.as_bytes())
}

#[test]
fn an_ordinary_file_is_quiet() {
    let robots = "# Hello\nUser-agent: *\nDisallow: /admin/\nAllow: /admin/public\nContent-Signal: ai-train=no\n\n\
                  User-agent: GPTBot\nUser-agent: Yandex\nDisallow: /\n\nUser-agent: Googlebot\nDisallow:\n\n\
                  User-agent: AhrefsBot\nDisallow: /admin/\nCrawl-delay: 10\n\nSitemap: https://example.org/sitemap.xml\n";
    assert_eq!(check(robots, &["--strict"]).success(), "ok: 4 rules\n");
}

#[test]
fn a_directives_name_in_a_path_or_a_comment_and_a_name_of_several_words_are_no_mistakes() {
    let robots = "#User-agent: *\n# To shut it out, write Disallow: / or `Allow: /$`.\n# News-Sitemap: https://example.org/\n\
                  User-agent: Screaming Frog SEO Spider\nUser-agent: ExampleBot/1.0 (like Googlebot)\n\
                  Disallow: /wiki/Sitemap:Index\nDisallow: /*License:\nDisallow: /go?to=localhost:8080\n";
    assert_eq!(findings(robots), [""; 0]);
}

#[test]
fn newer_directives_and_names_that_govern_use_pass_a_strict_check() {
    let robots = "License: https://example.org/license.xml\nUser-agent: Google-Extended\nDisallow: /\n\n\
                  User-agent: *\nDisallow: /\n\nUser-agent: *\nAllow: /$\nSchemamap: https://example.org/map.xml\n";
    assert!(check(robots, &["--strict"]).success().ends_with("ok: 3 rules\n"));
}

#[test]
fn each_kind_of_mistake_is_found_on_its_line() {
    for (robots, expected) in [
        ("User-agent: *\nDisallow everything please", "2 not-understood"),
        ("Disallow: /a\nUser-agent: *", "1 outside-group"),
        ("User-agent: *\nDisallow: admin", "2 missing-slash"),
        ("User-agent: *\nDisallow: https://example.org/a", "2 full-url"),
        ("<!doctype html>\n<title>404</title>", "null html"),
        ("User-agent: CCBot\nCrawl-delay: 5\nUser-agent: GPTBot\nDisallow: /", "1 grouping"),
        (
            "User-agent: *\nAllow: /\n\nUser-agent: GPTBot\nDisallow: /\n\nUser-agent: *\nDisallow: /",
            "8 cancelled-rule",
        ),
        ("User-agent: *\nDisallow: /\nUser-agent: *\nAllow: /*", "2 cancelled-rule"),
        ("User-agent: BadBot\nUser-agent: Spider\nDisallow: /", "2 general-name"),
        ("User-agent: Googlebot Smartphone\nDisallow: /a", "1 misspelt-name"),
        ("User-agent: Mozilla/4.0 (compatible; Grabber)\nDisallow: /", "1 unenforceable-name"),
        ("User-agent: *\nDisallow: /a/User-agent: GPTBot\nDisallow: /b", "2 two-directives"),
        ("User-agent: *\nDisallow: /aDisallow:/b", "2 two-directives"),
        ("User-agent: *\nAllow: /a Crawl-delay: 5", "2 two-directives"),
        ("Sitemap: https://example.org/map.xmlSitemap: https://example.org/b.xml", "1 two-directives"),
        ("User-agent: *\nDisallow: /a\n# The endUser-agent: GPTBot\nDisallow: /b", "3 two-directives"),
        ("User-agent: *\nDisallow: /a # oldDisallow: /b", "2 two-directives"),
        ("User-agent: GPTBotDisallow: /", "1 two-directives"),
        ("User-agent: GPTBot Disallow: /", "1 two-directives"),
        ("User-agent: *\nDisallow: /a,/b", "2 several-paths"),
        ("User-agent: *\nDisallow: /a|/b", "2 several-paths"),
        ("User-agent: ChatGPT\u{2011}User\nDisallow: /", "1 unenforceable-name"),
        ("User-agent: GPTBot\u{200b}\nDisallow: /", "1 unenforceable-name"),
        ("User-agent: GPTBot+CCBot\nDisallow: /", "1 unenforceable-name"),
        ("User-agent: GPTBot ClaudeBot\nDisallow: /", "1 unenforceable-name"),
        ("User-agent: GPTBot,CCBot\nDisallow: /", "1 unenforceable-name"),
        ("User-agent: GPTBot/1.2; CCBot/2.0\nDisallow: /", "1 unenforceable-name"),
        ("User-agent: Sogou web spider and ExampleBot\nDisallow: /", "1 unenforceable-name"),
        ("User-agent: * GPTBot\nDisallow: /a", "1 unenforceable-name"),
        ("User-agent: Goglebot\nDisallow: /", "1 misspelt-name"),
        ("User-agent: GPT-Bot\nDisallow: /", "1 misspelt-name"),
        ("User-agent: *\nDisallow: /admin\nUser-agent: AhrefsBot\nCrawl-delay: 5", "3 drops-wildcard"),
        ("User-agent: Googlebot\nCrawl-delay: 10", "2 slows-search"),
    ] {
        assert_eq!(findings(robots), [expected], "{robots}");
    }
}

#[test]
fn timing_lines_are_told_in_figures_unless_search_engines_are_spared() {
    assert!(
        check("User-agent: Googlebot\nCrawl-delay: 10", &[]).success().contains("Googlebot: at most 8,640 pages a day")
    );
    let setup = Setup::new("User-agent: *\nVisit-time: 0000-0459\nRequest-rate: 1/1m");
    setup.command(&["check", "--strict"]).success();
    let setup = setup.site("spare_search_engines = false\nwildcard = ['search', 'fetcher']");
    let said = setup.command(&["check"]).success();
    for words in ["Googlebot: closed for 19 hours a day", "at most 300 pages a day", "can spend its budget"] {
        assert!(said.contains(words), "{said}");
    }
    setup.site("spare_search_engines = true").command(&["check", "--strict"]).success();
}

#[test]
fn errors_fail_and_warnings_only_when_strict() {
    let warned = "User-agent: *\n\x1b[2Jjunk\nmore\nmore\nmore\nmore";
    assert_eq!(
        [check(warned, &[]).code, check(warned, &["--strict"]).code, check("<html>", &[]).code],
        [Some(0), Some(1), Some(1)]
    );
    let said = check(warned, &[]).stdout;
    assert!(said.contains("2 | \\u{1b}[2Jjunk") && said.contains("2 more of this kind"), "{said}");
}

#[test]
fn settings_that_cannot_work_together_are_pointed_out() {
    let setup = Setup::new("").site("#follow\nhosts = ['*.example.org']\ndeny_impostors = true");
    let said = setup.command(&["check"]).success();
    assert!(said.contains("deny_impostors does nothing"), "{said}");
}

#[test]
fn a_site_that_enforces_no_rules_is_pointed_out() {
    let setup = Setup::new("User-agent: *\nDisallow:\nAllow: /");
    assert!(setup.command(&["check"]).success().contains("has no rules, so nothing is refused"));
    setup.site("mode = 'observe'\nserve_robots = true").command(&["check", "--strict"]).success();
}

#[test]
fn an_upstream_that_is_robotgate_itself_is_an_error() {
    let listeners = "[[listen]]\naddress = '0.0.0.0:8123'\n[[listen]]\naddress = 'unix:own.sock'";
    let setup = Setup::new("User-agent: *\nDisallow: /a").main("", listeners);
    for (upstream, loops) in [
        ("http://127.0.0.1:8123", true),
        ("http://localhost:8123", true),
        ("unix:../own.sock", true),
        ("http://127.0.0.1:8124", false),
        ("http://192.0.2.1:8123", false),
    ] {
        setup.write_site("example", &format!("upstream = '{upstream}'"));
        let outcome = setup.command(&["check"]);
        assert_eq!(
            (outcome.code == Some(1), outcome.stdout.contains("robotgate itself")),
            (loops, loops),
            "{upstream}"
        );
    }
}

#[test]
fn check_warns_of_what_would_break_git_or_cannot_work_through_forward_auth() {
    let forward_auth = "[[listen]]\naddress = '127.0.0.1:0'\nmode = 'forward-auth'";
    let script_rate = "[[rates]]\nclasses = 'script'\nrate = '1/2s'";
    for (robots, main, site, codes) in [
        ("Disallow: /", "", "wildcard = ['script']".into(), &["breaks-git"][..]),
        ("Disallow: /", "", "wildcard = ['script']\nexempt.agents = ['git']".into(), &[]),
        ("Disallow: /*?", "", "wildcard = ['script']\nmode = 'observe'\nserve_robots = true".into(), &["breaks-git"]),
        ("Visit-time: 0000-2159", "", "wildcard = ['script']".into(), &["breaks-git"]),
        ("Disallow: /a", "", script_rate.into(), &["breaks-git"]),
        ("Disallow: /a", "", format!("rate_wait = '5s'\n{script_rate}"), &[]),
        ("Disallow: /a", "", format!("exempt.methods = 'POST'\n{script_rate}"), &[]),
        ("Disallow: /a", "", format!("{script_rate}\npaths = '/search'"), &[]),
        ("Disallow: /a", "", "[origin]\nrobot_concurrency = 1\nrobot_classes = 'script'".into(), &["breaks-git"]),
        ("Disallow: /a", forward_auth, "rate_wait = '5s'\norigin.robot_concurrency = 1".into(), &["needs-proxy"; 2]),
        ("Disallow: /a", "", "exempt = { methods = 'GET', headers = 'Accept' }".into(), &["config"; 2]),
        ("Disallow:", "", "origin.robot_concurrency = 1".into(), &[]),
    ] {
        let setup = Setup::new(&format!("User-agent: *\n{robots}")).main("", main).site(&site);
        let outcome = setup.command(&["check", "--json"]).json();
        let found: Vec<_> = outcome["problems"].as_array().unwrap().iter().map(|problem| &problem["code"]).collect();
        assert_eq!(found, codes, "{robots} with {site}: {outcome}");
    }
}
