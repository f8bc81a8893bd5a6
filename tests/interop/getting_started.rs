//! Follows the page with the packaged files and one nginx. Only ports and paths are changed.

use std::process::Command;

use crate::programs::{self, blocks, shipped};
use crate::support::*;

fn page(language: &str) -> Vec<String> {
    blocks("getting-started.md", "Getting started", language)
}

/// Replaces the line that sets `key`.
fn replace_line(file: &str, key: &str, new: &str) -> String {
    let old = file.lines().find(|line| line.starts_with(&format!("{key} ="))).expect("the line");
    file.replace(&format!("\n{old}\n"), &format!("\n{new}"))
}

/// Each command after a `$` must come to print the lines below it.
fn shows(console: &str) {
    for step in console.split("$ ").skip(1) {
        let (command, output) = step.split_once('\n').unwrap();
        let command = command.trim_start_matches("sudo ");
        let mut shell = Command::new("sh");
        shell.args(["-c", command]).env("no_proxy", "*");
        eventually(&format!("{command} prints {output}"), || run(&mut shell, b"").stdout == output);
    }
}

#[test]
fn ends_with_a_crawler_refused_and_a_browser_served() {
    let (setup, public, judge) = (Setup::new(""), free_port(), free_port());
    let changes = [
        (":8080", ":0".into()),
        (":9464", ":0".into()),
        (":8081", format!(":{judge}")),
        (":80/", format!(":{public}/")),
        ("listen 80 ", format!("listen 127.0.0.1:{public} ")),
        ("/usr/share/robotgate/", setup.arg("share/")),
        ("/var/lib/robotgate", setup.arg("state")),
        ("/var/log/robotgate/", setup.arg("")),
        ("/var/www/html", setup.arg("www")),
    ];
    let local = |text: &str| changes.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
    let [site, listener, enforce] = page("toml").try_into().unwrap();
    let [observing, enforcing] = page("console").try_into().unwrap();
    for file in ["front-ends/nginx-http.conf", "front-ends/nginx.lua"] {
        setup.write(&format!("share/{file}"), local(&shipped(file, &[])));
    }
    let commands = page("sh").concat();
    let copied = commands.split("sudo cp ").nth(1).and_then(|rest| rest.split(' ').next()).unwrap();
    setup.write("www/index.html", "home");
    setup.write("www/robots.txt", &page("robots")[0]);

    let packaged = shipped("sites.d/example.toml", &[]);
    let site = local(&replace_line(&replace_line(&packaged, "upstream", ""), "hosts", &site));
    setup.write("sites.d/example.toml", &site);
    setup.write("robotgate.toml", local(&(shipped("robotgate.toml", &[]) + &listener)));
    setup.command(&["check"]).success();
    let _gate = setup.start();
    let _nginx = programs::nginx_with(&setup, public, &local(&format!("include {copied}; {}", page("nginx")[0])));
    shows(&local(&observing));

    setup.write("sites.d/example.toml", replace_line(&site, "mode", &enforce));
    shows(&local(&enforcing));
}

#[test]
fn the_readmes_five_commands_end_with_a_crawler_refused() {
    let (setup, public, judge) = (Setup::new("User-agent: GPTBot\nDisallow: /"), free_port(), free_port());
    let changes = [
        (":8080", ":0".into()),
        (":9464", ":0".into()),
        (":8081", format!(":{judge}")),
        ("/usr/share/robotgate/", setup.arg("share/")),
        ("/var/lib/robotgate", setup.arg("state")),
        ("/etc/nginx/conf.d/", setup.arg("")),
        ("/etc/robotgate/", setup.arg("")),
        ("/var/log/robotgate/", setup.arg("")),
        ("/var/www/html/", setup.arg("")),
        ("sudo ", String::new()),
    ];
    let local = |text: &str| changes.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
    for file in ["front-ends/nginx-http.conf", "front-ends/nginx.lua"] {
        setup.write(&format!("share/{file}"), local(&shipped(file, &[])));
    }
    for file in ["robotgate.toml", "sites.d/example.toml"] {
        setup.write(file, local(&shipped(file, &[])));
    }
    let _gate = setup.start();

    let block = blocks("../README.md", "Install", "sh").remove(0);
    let [install, edits @ .., reload]: [&str; 5] = block.lines().collect::<Vec<_>>().try_into().expect("five commands");
    assert!(install.starts_with("sudo apt install ") && reload == "sudo systemctl reload nginx");
    programs::shell(&setup, &local(&edits.join(" && "))).success();
    let site = format!("server {{ listen 127.0.0.1:{public}; server_name example.org; return 200; }}");
    let _nginx = programs::nginx_with(&setup, public, &(setup.read("robotgate.conf") + &site));
    let status = |user_agent| get(([127, 0, 0, 1], public).into(), user_agent, "/", "").status;
    eventually("the crawler is refused", || status(GPTBOT) == 403);
    assert_eq!(status(FIREFOX), 200);
}

#[test]
fn the_manuals_nginx_behind_robotgate_routes_by_path() {
    let (setup, port) = (Setup::new("User-agent: *\nDisallow: /api/"), free_port());
    setup.write("www/folder/index.html", "from disk");
    let server = programs::blocks("limits.md", "What the proxy does not do", "nginx").remove(0);
    let server = server.replace(":8000", &format!(":{port}")).replace("/var/www/html", &setup.arg("www"));
    let server = server.replace("/usr/share/robotgate", repository().join("conf").to_str().unwrap());
    let _nginx = programs::nginx_with(&setup, port, &server.replace("http://127.0.0.1:3000", &setup.origin.url()));
    setup.write_site("example", &format!("upstream = 'http://127.0.0.1:{port}'"));
    let gate = setup.start();
    assert_eq!(gate.get(FIREFOX, "/folder").header("location"), Some("/folder/"));
    assert_eq!(gate.from("192.0.2.1", FIREFOX, "/folder/").text(), "from disk");
    assert_eq!([gate.status(GPTBOT, "/api/a"), gate.status(FIREFOX, "/api/a")], [403, 200]);
    assert_eq!(setup.origin.last().headers.get("host"), Some("example.org"));
    eventually("nginx logs the client's address", || setup.read("nginx.log").contains("192.0.2.1 - -"));
}

/// cargo looks at every manifest in a repository, and gives up if two packages have binaries.
#[test]
fn cargo_install_from_git_needs_no_package_name() {
    let setup = Setup::new("");
    let commit = format!(
        "mkdir source no-crates && git -C '{0}' ls-files | tar -C '{0}' -c --ignore-failed-read -T - | tar -C source -x
        cd source && git init -q && git add -A && git -c user.name=test -c user.email=test@example.org commit -qm all",
        repository().display()
    );
    programs::shell(&setup, &commit).success();
    // Without any crates, cargo stops after it has chosen the package.
    setup.write("cargo/config.toml", "source.crates-io.replace-with = 'none'\nsource.none.directory = 'no-crates'");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["install", "--git", &format!("file://{}", setup.arg("source"))]);
    let said = run(cargo.env("CARGO_HOME", setup.path("cargo")).current_dir(setup.path("")), b"").stderr;
    assert!(said.contains("Installing robotgate v"), "{said}");
}
