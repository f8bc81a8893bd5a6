//! The status page in a real browser, after a week of traffic and restarts.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;
use crate::webdriver::{Browser, Engine, Settings};

const RULES: &str = "User-agent: *\nDisallow: /search\nDisallow: /cart/\n\nUser-agent: CCBot\nDisallow: /\n";
const CUSTOMER: &str = "2001:db8:85a3:8d3:1319:8a2e:370:7348";

/// Gives the elements that reach past the window or their cell, and those whose text has too little contrast.
const FIND_FAULTS: &str = r#"
    document.querySelectorAll('details').forEach(details => details.open = true);
    const pen = document.createElement('canvas').getContext('2d', {willReadFrequently: true});
    const luminance = colours => {
        pen.clearRect(0, 0, 1, 1);
        for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(value => value / 255)
            .map(value => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const grounds = element => element ? [...grounds(element.parentElement), getComputedStyle(element).backgroundColor] : [];
    const hasText = element => [...element.childNodes].some(node => node.nodeType == 3 && node.data.trim());
    const shown = [...document.querySelectorAll('body *')].filter(element => element.offsetWidth > 0 && hasText(element));
    const isCut = element => element.getBoundingClientRect().right > document.documentElement.clientWidth
        || element.matches('td') && element.scrollWidth > element.clientWidth + 1;
    const isFaint = element => {
        const pair = [luminance([getComputedStyle(element).color]), luminance(grounds(element))];
        return Math.max(...pair) / Math.min(...pair) < 4.5;
    };
    const texts = test => shown.filter(test).map(element => element.textContent);
    return {width: innerWidth, checked: shown.length > 10, cut: texts(isCut), faint: texts(isFaint)};
"#;

fn start_days_ago(setup: &Setup, days: u32) -> Robotgate {
    let library = run(Command::new("faketime").args(["-m", "now", "sh", "-c", "echo $LD_PRELOAD"]), b"").success();
    let mut command = Command::new(BINARY);
    command.args(["run", "--config", &setup.arg("robotgate.toml")]).env("LD_PRELOAD", library.trim());
    command.env("FAKETIME", format!("-{days}d")).env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("NO_FAKE_STAT", "1");
    setup.start_with(&mut command)
}

fn run_for_a_week(setup: &Setup) {
    // Four days ago it was not running.
    for days in [6, 5, 3, 2, 1] {
        let mut gate = start_days_ago(setup, days);
        let mut client = Client::connect(gate.proxy);
        let long_name = format!("{}Bot/1", "VeryLong".repeat(4));
        for (who, path) in
            [(FIREFOX, "/bytes/1000"), (GPTBOT, "/bytes/3000"), (GPTBOT, "/search?q=1"), (&long_name, "/cart/")]
        {
            (0..250).for_each(|_| _ = client.get(who, path, "X-Forwarded-For: 192.0.2.1\r\n"));
        }
        if days == 3 {
            setup.command(&["bans", "add", CUSTOMER, "--for", "30d"]).success();
            assert_eq!(gate.from(CUSTOMER, FIREFOX, &format!("/checkout/{}", "x".repeat(200))).status, 403);
        }
        drop(client);
        gate.process.stop();
    }
}

fn run_script(browser: &Browser, script: &str) -> Value {
    browser.post("/execute/sync", json!({"script": script, "args": []}))
}

#[track_caller]
fn assert_is_readable(browser: &Browser) {
    let emulate =
        |command: &str, parameters| browser.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters}));
    for (width, scheme) in [(1280, "light"), (1030, "dark"), (390, "dark"), (390, "light")] {
        emulate(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 844, "deviceScaleFactor": 1, "mobile": false}),
        );
        emulate("Emulation.setEmulatedMedia", json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}));
        assert_eq!(
            run_script(browser, FIND_FAULTS),
            json!({"width": width, "checked": true, "cut": [], "faint": []}),
            "{scheme}"
        );
    }
}

#[test]
fn on_a_phone_it_says_what_robots_cost_and_why_a_customer_was_refused() {
    let setup = Setup::new(RULES);
    setup.write_site("a-second-site-whose-file-has-a-name-that-is-longer-than-a-phone-is-wide", "mode = 'observe'");
    let Some(browser) = Browser::start(&setup, Engine::Chromium, Settings::Default) else { return };
    run_for_a_week(&setup);
    let gate = setup.start();

    browser.open(&format!("http://localhost:{}/", gate.admin.port()));
    assert_is_readable(&browser);
    browser.click("a[href='?site=example']");
    browser.click("nav a[href$='7d']");
    for words in
        ["Robots made 3,750 requests (74%)", "of the origin's time", "robotgate kept 2,501 requests from the origin"]
    {
        browser.wait_for_text(words);
    }
    assert_is_readable(&browser);
    let chart = run_script(
        &browser,
        "const all = selector => [...document.querySelectorAll(selector)];
         return [all('.values span').map(label => label.textContent), all('.bars div:not(.gap)').length < 12, all('.bars .gap').length > 30]",
    );
    assert_eq!(chart, json!([["2,000", "1,000", "0"], true, true]));
    let labels = run_script(
        &browser,
        "return [...document.querySelectorAll('.times span')].map(label => label.getBoundingClientRect())",
    );
    let edges = Vec::from_iter(
        labels.as_array().unwrap().iter().flat_map(|label| [label["left"].as_f64(), label["right"].as_f64()]),
    );
    assert!(edges.len() >= 10 && edges.is_sorted(), "five labels or more, and none over another: {edges:?}");
    browser.click("nav a[href$='1h']");
    browser.wait_for_text("No request came under a robot's name");

    browser.type_into("input[name=q]", CUSTOMER);
    browser.click("form button");
    for words in ["1 refusal found", "/checkout/x", "is banned until", "robotgate bans remove 2001:db8:85a3:8d3::/64"] {
        browser.wait_for_text(words);
    }
    assert_is_readable(&browser);
}

#[test]
fn a_crowd_is_at_the_top_of_the_page_and_is_still_told_of_a_day_and_a_restart_later() {
    let setup = Setup::new("User-agent: *\nDisallow: /hold\nDisallow: /*/*/blame/");
    let Some(browser) = Browser::start(&setup, Engine::Chromium, Settings::Default) else { return };
    let mut gate = start_days_ago(&setup, 1);
    drop(start_a_crowd(&gate));
    setup.origin.release();
    eventually("the crowd is known", || gate.report("")["sites"][0]["crowd"]["present"].is_object());
    for number in 0..70 {
        let path = if number < 60 { format!("/ada/notes/blame/{number}") } else { "/".into() };
        get(gate.proxy, FIREFOX, &path, &format!("X-Forwarded-For: 203.0.113.{number}\r\n{NAVIGATION}"));
    }
    browser.open(&format!("http://localhost:{}/", gate.admin.port()));
    assert_is_readable(&browser);
    let on_the_first_screen = "return [...document.querySelectorAll('h2, p')]
        .filter(part => part.getBoundingClientRect().bottom < 400).map(part => part.textContent).join()";
    let top = run_script(&browser, on_the_first_screen).to_string();
    for words in ["A crowd is loading example", "It mostly asks for /*/*/blame/ (", "People are being served"] {
        assert!(top.contains(words), "{top}");
    }
    let began = gate.report("")["sites"][0]["crowd"]["present"]["began"].as_str().unwrap()[..19].replace('T', " ");
    gate.process.stop();

    let gate = setup.start();
    browser.open(&format!("http://localhost:{}/", gate.admin.port()));
    browser.wait_for_text("203.0.113.0/24");
    assert_is_readable(&browser);
    let text = run_script(&browser, "return document.body.innerText").to_string();
    for words in [&format!("A crowd began at {began} and ended at {}", &began[..10]), "It mostly asked for /*/*/blame/"]
    {
        assert!(text.contains(words), "{text}");
    }
    let marks =
        run_script(&browser, "return ['.bars .crowded', 'section.crowd'].map(part => !!document.querySelector(part))");
    assert_eq!(marks, json!([true, false]));
}
