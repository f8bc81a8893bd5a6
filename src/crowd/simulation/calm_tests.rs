//! The guard's first duty: it harms no site that has no crowd.

use super::origin::Origin;
use super::traffic::{
    Behaviour::Browser, Behaviour::Person, Behaviour::Tool, END, ONSET, Pace, Resource::Archive, Resource::Blame,
    Resource::Call, Resource::Hook, Resource::Item, Resource::LongPoll, Resource::Page, Resource::Report,
    Resource::Shell, Scenario, Traffic, people, slow_by_nature,
};
use crate::config::GuardMode;
use crate::crowd::GuardEvent;

#[track_caller]
fn assert_nobody_notices(scenario: Scenario) {
    for outcome in scenario.runs() {
        assert_eq!((outcome.events, outcome.noticed), (Vec::new(), 0));
        assert!(outcome.of.values().any(|figures| figures.visits > 100));
    }
}

fn rush_of_people(rate: f64) -> Traffic {
    Traffic::new("new", Person, &[Page], rate).during(ONSET..END)
}

fn slow_database() -> Origin {
    Origin { slow_database: (ONSET..f64::MAX, 2.0), ..Origin::default() }
}

#[test]
fn an_hour_of_reports_long_polls_clones_uploads_and_stalls() {
    let stalls = vec![300.0..305.0, 900.0..920.0, 2000.0..2060.0];
    let origin = Origin { stalls, slow_database: (1200.0..1500.0, 3.0), ..Origin::default() };
    assert_nobody_notices(Scenario { origin, judged: 0.0..3600.0, ..Scenario::new(people(1.0, slow_by_nature())) });
}

#[test]
fn a_database_that_is_slow_for_good() {
    assert_nobody_notices(Scenario {
        origin: slow_database(),
        judged: ONSET..2000.0,
        ..Scenario::new(people(1.0, []))
    });
}

#[test]
fn a_slow_database_on_a_site_whose_strangers_always_ask_for_disallowed_paths() {
    for (behaviour, asks_for, rate) in [(Tool, &[Item], 3.0), (Person, &[Blame], 3.0), (Person, &[Blame], 20.0)] {
        let origin = Origin {
            workers: 24,
            stalls: vec![330.0..340.0],
            slow_database: (ONSET..ONSET + 60.0, 3.0),
            ..Origin::default()
        };
        assert_nobody_notices(Scenario {
            origin,
            ..Scenario::new(people(1.0, [Traffic::new("usual", behaviour, asks_for, rate)]))
        });
    }
}

#[test]
fn a_single_page_application_with_a_slow_database_or_a_rush_that_it_can_bear() {
    let usual = Traffic::new("new", Person, &[Shell], 2.0);
    let polls = Traffic::new("poll", Tool, &[LongPoll], 0.0).at(Pace::Connections(10)).with_members(10, 1);
    let regulars = usual.clone().at(Pace::PerSecond(1.0)).with_members(10, 1);
    let rush = usual.clone().at(Pace::PerSecond(15.0)).during(ONSET..END);
    let origin = Origin { workers: 16, ..Origin::default() };
    assert_nobody_notices(Scenario { origin, ..Scenario::new(vec![usual.clone(), regulars, polls, rush]) });
    assert_nobody_notices(Scenario { origin: slow_database(), ..Scenario::new(vec![usual]) });
}

#[test]
fn a_burst_of_webhooks_is_worked_off() {
    let hooks = Traffic::new("hook", Tool, &[Hook], 15.0).during(ONSET..ONSET + 10.0);
    for outcome in Scenario::new(people(1.0, [hooks])).runs() {
        assert_eq!(outcome.of["hook"].failed, 0);
    }
}

#[test]
fn a_machine_that_is_busy_with_something_else() {
    for shares_processors in [false, true] {
        let origin = Origin { busy_machine: (ONSET..300.0, 3.0), shares_processors, ..Origin::default() };
        assert_nobody_notices(Scenario { origin, ..Scenario::new(people(1.0, [])) });
    }
}

#[test]
fn a_machine_that_is_too_busy_for_its_people_serves_no_fewer_of_them() {
    let origin = Origin { busy_machine: (ONSET..300.0, 10.0), ..Origin::default() };
    let guarded = Scenario { origin, ..Scenario::new(people(1.0, [])) };
    for (with, without) in guarded.runs().zip((Scenario { mode: GuardMode::Off, ..guarded.clone() }).runs()) {
        assert!(
            ["regular", "new", "deep"].iter().all(|name| with.of[name].served() >= without.of[name].served() - 0.05)
        );
    }
}

#[test]
fn an_origin_whose_pages_have_always_been_slow() {
    let origin = Origin { workers: 40, slowness: 15.0, ..Origin::default() };
    assert_nobody_notices(Scenario { origin, judged: 0.0..600.0, ..Scenario::new(people(1.0, [])) });
}

#[test]
fn a_rush_of_people_that_the_origin_can_bear() {
    assert_nobody_notices(Scenario::new(people(1.0, [rush_of_people(16.0)])));
}

#[test]
fn people_who_reload_during_a_stall() {
    let origin = Origin { stalls: vec![ONSET..ONSET + 10.0], ..Origin::default() };
    let reloads = Traffic::new("regular", Person, &[Page], 10.0).with_members(20, 1).during(ONSET + 2.0..ONSET + 10.0);
    assert_nobody_notices(Scenario { origin, ..Scenario::new(people(1.0, [reloads])) });
}

#[test]
fn a_burst_of_slow_reports_and_archives_on_a_quiet_site() {
    let reports = Traffic::new("report", Person, &[Report], 5.0).during(ONSET..ONSET + 4.0);
    let builds = Traffic::new("build", Tool, &[Archive], 10.0).with_members(1, 99).during(300.0..302.0);
    let known = Traffic::new("build", Tool, &[Call], 0.05).with_members(1, 99);
    assert_nobody_notices(Scenario { judged: 0.0..1000.0, ..Scenario::new(people(0.1, [reports, builds, known])) });
}

#[test]
fn a_site_with_no_html_whose_clients_mostly_wait() {
    let polls = Traffic::new("poll", Tool, &[LongPoll], 0.0).at(Pace::Connections(25)).with_members(25, 1);
    let calls = Traffic::new("call", Tool, &[Call], 30.0).with_members(25, 1).during(ONSET..END);
    assert_nobody_notices(Scenario { origin: slow_database(), ..Scenario::new(vec![polls, calls]) });
}

#[test]
fn a_rush_of_people_at_a_slow_database_costs_one_trial() {
    let traffic = people(1.0, slow_by_nature().into_iter().chain([rush_of_people(12.0)]));
    for outcome in (Scenario { origin: slow_database(), ..Scenario::new(traffic) }).runs() {
        let [(start, GuardEvent::Started { .. }), (end, GuardEvent::Ended)] = outcome.events[..] else {
            panic!("not one trial");
        };
        assert!(end - start <= 8);
        for name in ["regular", "new", "deep", "tool"] {
            assert!(outcome.of[name].served() >= 0.97 && outcome.of[name].pressed() <= 0.01, "{name}");
        }
    }
}

#[test]
fn a_rush_of_people_that_is_too_much_still_gets_all_that_the_origin_can_do() {
    for outcome in Scenario::new(people(1.0, [rush_of_people(50.0)])).runs() {
        assert!(outcome.of["regular"].served() >= 0.98 && outcome.of["regular"].pressed() <= 0.01);
        assert!(outcome.of["new"].served() >= 0.5 && outcome.of["new"].origin_used >= 2.9);
    }
}

#[test]
fn the_guard_ends_after_a_crowd_although_a_script_has_started_meanwhile() {
    let script = Traffic::new("script", Tool, &[Item], 3.0).with_members(1, 99).during(ONSET + 10.0..END);
    for outcome in Scenario::new(people(1.0, [script, Traffic::crowd(Tool).during(ONSET..ONSET + 15.0)])).runs() {
        assert!(matches!(outcome.events[..], [(_, GuardEvent::Started { .. }), (..280, GuardEvent::Ended)]));
    }
}

#[test]
fn the_guard_ends_after_a_crowd_although_a_large_site_always_has_hidden_robots() {
    let hidden = Traffic::new("hidden", Browser, &[Blame], 5.0);
    let crowd = Traffic::crowd(Browser).at(Pace::PerSecond(150.0)).during(ONSET..ONSET + 30.0);
    let scenario =
        Scenario { origin: Origin { workers: 24, ..Origin::default() }, ..Scenario::new(people(8.0, [hidden, crowd])) };
    let outcome = scenario.run(0);
    let [(_, GuardEvent::Started { .. }), (end, GuardEvent::Ended)] = outcome.events[..] else {
        panic!("not one crowd")
    };
    assert!(f64::from(end) < ONSET + 90.0);
}
