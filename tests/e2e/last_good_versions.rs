//! Only the old process has the last good version of a file that has since gone bad, so an upgrade must wait.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const RULES: &str = "User-agent: *\nDisallow: /no\n";

/// Says whether a new process took over, and ends that process.
fn upgrades(gate: &Robotgate) -> bool {
    let before = gate.process.log().len();
    gate.process.signal(Signal::USR2);
    let said = || gate.process.log().split_off(before);
    eventually("the upgrade ends", || said().contains("has taken over") || said().contains("upgrade has failed"));
    let successor =
        said().lines().find_map(|line| line.split_once(" has taken over")?.0.rsplit(' ').next()?.parse().ok());
    successor.and_then(Pid::from_raw).inspect(|id| kill_process(*id, Signal::KILL).unwrap()).is_some()
}

#[test]
fn an_upgrade_is_declined_until_the_file_is_mended() {
    let certificate = Authority::new().pem();
    for (of_main, of_site, good) in [
        ("trusted_proxies = 'file.txt'", "", "127.0.0.1"),
        ("clients = 'file.txt'", "", "people = ['OurApp']"),
        ("", "deny.addresses = '../file.txt'", "192.0.2.1"),
        ("", "robots_add = '../file.txt'", RULES),
        ("", "origin.ca = '../file.txt'", &certificate),
        ("", "pages.refusal = '../file.txt'", "<p>No."),
    ] {
        let setup = Setup::new(RULES).main(of_main, "").site(of_site);
        setup.write("file.txt", good);
        let gate = setup.start();
        std::fs::remove_file(setup.path("file.txt")).unwrap();
        assert!(!upgrades(&gate), "{of_main}{of_site}");
        let log = gate.process.log();
        assert!(log.lines().any(|line| line.contains("would be lost") && line.contains("file.txt")), "{log}");
        assert_eq!(gate.status(GPTBOT, "/no"), 403);
        setup.write("file.txt", good);
        assert!(upgrades(&gate), "{of_main}{of_site}");
    }
}

#[test]
fn a_file_that_the_old_process_has_never_had_stops_no_upgrade() {
    let setup = Setup::new(RULES).site("deny.addresses = '../missing.txt'");
    assert!(upgrades(&setup.start()));
}

#[test]
fn the_origins_robots_txt_goes_across_in_the_state_directory_or_else_stops_the_upgrade() {
    for has_state_dir in [true, false] {
        let setup = Setup::new("").site("#follow");
        if !has_state_dir {
            setup.write("robotgate.toml", setup.read("robotgate.toml").replace("state_dir = 'state'", ""));
        }
        setup.origin.serve("/robots.txt", 200, "", RULES);
        let gate = setup.start();
        gate.wait_for_status(GPTBOT, "/no", 403);
        eventually("the copy is saved", || !has_state_dir || setup.read("state/robots/example.copy").ends_with(RULES));
        setup.origin.serve("/robots.txt", 500, "", "");
        assert_eq!(upgrades(&gate), has_state_dir);
    }
}

#[test]
fn the_key_in_a_lists_url_is_neither_printed_nor_saved_for_all_to_read() {
    let (setup, provider) = (Setup::new(""), Origin::start());
    let path = "/ips?token=Zk3Qx9LmP2vT7bNw4";
    provider.serve(path, 200, "", "<html>");
    setup.write_site("example", &format!("exempt.addresses = ['{}{path}']", provider.url()));
    for command in [&["check"][..], &["check", "--json"]] {
        let printed = setup.command(command).stdout;
        assert!(printed.contains("/ips?token=REDACTED") && !printed.contains("Zk3Q"), "{printed}");
    }

    provider.serve(path, 200, "", "192.0.2.2");
    let _gate = setup.start();
    let copy = || {
        let mut files = std::fs::read_dir(setup.path("state/lists")).ok()?.flatten();
        files.find(|file| file.path().extension().is_some_and(|extension| extension == "copy"))
    };
    eventually("the list is saved", || copy().is_some());
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&copy().unwrap().metadata().unwrap()) & 0o077, 0);
}

#[test]
fn exempt_addresses_follow_a_file_and_a_url_and_a_bad_list_leaves_the_last_good_one() {
    let (setup, provider) =
        (Setup::new("User-agent: *\nDisallow: /").main("verify.refresh = '50ms'", ""), Origin::start());
    setup.write("monitors.txt", "192.0.2.1\n");
    provider.serve("/ips.json", 200, "", r#"{"WEBHOOKS": ["192.0.2.2"]}"#);
    let lists = format!("['../monitors.txt', '{}/ips.json', '192.0.2.3']", provider.url());
    setup.write_site("example", &format!("exempt.addresses = {lists}"));
    let gate = setup.start();
    let passes = || [1, 2, 3, 4].map(|number| gate.from(&format!("192.0.2.{number}"), GPTBOT, "/").status == 200);
    eventually("all three are exempt", || passes() == [true, true, true, false]);

    let list = format!("{}/ips.json", provider.url());
    for bad in
        ["", "[]", "<html>", "0.0.0.0/0", "0.0.0.0/1\n128.0.0.0/1", "1.0.0.0-223.255.255.255", "::/0", "2000::/3"]
    {
        provider.serve("/ips.json", 200, "", bad);
        gate.wait_for_metric("address_list_ok", &[("list", &list)], 0.0);
        assert_eq!(passes(), [true, true, true, false], "{bad}");
        provider.serve("/ips.json", 200, "", "192.0.2.2");
        gate.wait_for_metric("address_list_ok", &[("list", &list)], 1.0);
    }
    setup.write("monitors.txt", "");
    gate.process.wait_for_log("monitors.txt: it holds no addresses");
    assert_eq!(passes(), [true, true, true, false]);
    setup.write("monitors.txt", "192.0.2.4");
    eventually("the new file is in force", || passes() == [false, true, true, true]);
}
