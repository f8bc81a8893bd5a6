//! The site stays up for its people, whatever the crowd and the origin.

use super::origin::Origin;
use super::traffic::{
    Behaviour::Browser, Behaviour::Person, Behaviour::Robot, Behaviour::Tool, END, ONSET, Outcome, Pace,
    Resource::Archive, Resource::Blame, Resource::Cached, Resource::Call, Resource::History, Resource::Page,
    Resource::Shell, Scenario, Traffic, people, slow_by_nature,
};
use crate::config::GuardMode;
use crate::crowd::GuardEvent;

fn under(crowd: Traffic) -> Scenario {
    Scenario::new(people(1.0, [crowd]))
}

#[track_caller]
fn assert_regulars_are_served(outcome: &Outcome) {
    let (regular, tool) = (&outcome.of["regular"], &outcome.of["tool"]);
    assert!(regular.served() >= 0.97 && regular.pressed() <= 0.01 && tool.served() >= 0.95);
}

#[track_caller]
fn assert_all_are_served(outcome: &Outcome) {
    assert_regulars_are_served(outcome);
    assert!(outcome.of["new"].served() >= 0.95 && outcome.of["deep"].served() >= 0.9);
}

fn starts(outcome: &Outcome) -> usize {
    outcome.events.iter().filter(|(_, event)| matches!(event, GuardEvent::Started { .. })).count()
}

#[test]
fn without_the_guard_the_usual_crowd_takes_the_site_down() {
    let outcome = Scenario { mode: GuardMode::Off, ..under(Traffic::crowd(Browser)) }.run(0);
    assert!(outcome.of["regular"].served() < 0.1 && outcome.events.is_empty());
}

#[test]
fn browsers_and_their_fetches_get_only_the_allowance() {
    for (behaviour, shares_processors) in [(Browser, false), (Browser, true), (Tool, false), (Tool, true)] {
        let origin = Origin { shares_processors, ..Origin::default() };
        for outcome in (Scenario { origin, ..under(Traffic::crowd(behaviour)) }).runs() {
            assert_all_are_served(&outcome);
            assert!(outcome.of["crowd"].origin_used < 1.2 && outcome.of["regular"].mean_wait() < 0.6);
            assert_eq!(outcome.events.len(), 1);
        }
    }
}

#[test]
fn a_crowd_that_presses_is_held_to_its_share() {
    for outcome in under(Traffic::crowd(Person)).runs() {
        assert_regulars_are_served(&outcome);
        assert!(outcome.of["new"].served() >= 0.95 && outcome.of["crowd"].origin_used < 2.2);
    }
}

#[test]
fn robots_on_allowed_pages_get_what_people_leave() {
    for outcome in under(Traffic::crowd(Robot).asking_for(&[Page]).at(Pace::PerSecond(60.0))).runs() {
        assert_all_are_served(&outcome);
        assert!(outcome.of["crowd"].origin_used > 2.0 && starts(&outcome) == 1);
    }
}

#[test]
fn a_few_scrapers_that_were_regulars_soon_overdraw() {
    let scrapers = Traffic::crowd(Browser).with_members(3, 500);
    let before = scrapers.clone().at(Pace::PerSecond(0.5)).during(0.0..ONSET);
    for outcome in Scenario::new(people(1.0, [before, scrapers])).runs() {
        assert_regulars_are_served(&outcome);
        assert!(outcome.of["new"].served() >= 0.93 && outcome.of["crowd"].origin_used < 1.6);
    }
}

#[test]
fn sixty_scrapers_that_were_regulars_leave_room_for_the_others() {
    let scrapers = Traffic::crowd(Browser).with_members(60, 500);
    let before = scrapers.clone().at(Pace::PerSecond(4.0)).during(0.0..ONSET);
    for outcome in Scenario::new(people(1.0, [before, scrapers])).runs() {
        assert!(outcome.of["regular"].served() >= 0.95 && outcome.of["new"].served() >= 0.8);
    }
}

#[test]
fn open_tabs_that_poll_do_not_keep_the_guard_on_after_a_restart_in_a_crowd() {
    let crowd = Traffic::crowd(Browser).during(0.0..60.0);
    for outcome in Scenario::new(people(1.0, slow_by_nature().into_iter().chain([crowd]))).runs() {
        assert!(matches!(outcome.events[..], [(_, GuardEvent::Started { .. }), .., (..150, GuardEvent::Ended)]));
        assert_eq!(outcome.of["poll"].served(), 1.0);
    }
}

#[test]
fn a_crowd_on_costly_pages_that_are_allowed_leaves_regulars_served() {
    for (pace, shares_processors) in
        [(Pace::PerSecond(20.0), false), (Pace::Connections(100), false), (Pace::Connections(100), true)]
    {
        let origin = Origin { shares_processors, ..Origin::default() };
        let crowd = Traffic::crowd(Tool).asking_for(&[History]).at(pace);
        for outcome in (Scenario { origin, judged: ONSET + 60.0..END, ..under(crowd) }).runs() {
            assert_regulars_are_served(&outcome);
            assert!(outcome.of["regular"].mean_wait() < 2.0 && starts(&outcome) == 1);
        }
    }
}

#[test]
fn a_crowd_with_few_connections_on_very_costly_pages() {
    let origin = Origin { workers: 8, slowness: 10.0, shares_processors: true, ..Origin::default() };
    let traffic = people(0.2, [Traffic::crowd(Browser).asking_for(&[Blame]).at(Pace::Connections(60))]);
    for outcome in (Scenario { origin, judged: ONSET + 45.0..END, ..Scenario::new(traffic) }).runs() {
        assert!(outcome.of["regular"].served() >= 0.9 && outcome.of["new"].served() >= 0.9 && starts(&outcome) == 1);
    }
}

#[test]
fn what_the_crowd_sent_before_the_guard_does_not_hold_up_an_origin_that_can_drop_it() {
    let origin = Origin { workers: 1, slowness: 2.0, shares_processors: true, cancels: true, ..Origin::default() };
    let traffic = people(0.1, [Traffic::crowd(Browser).asking_for(&[Blame])]);
    for outcome in (Scenario { origin, judged: ONSET..ONSET + 40.0, ..Scenario::new(traffic) }).runs() {
        assert!(outcome.of["regular"].served() >= 0.97 && outcome.of["regular"].mean_wait() < 3.0);
    }
}

#[test]
fn a_crowd_ten_times_the_size() {
    let crowd = Traffic::crowd(Browser).at(Pace::PerSecond(200.0));
    let outcome = Scenario { judged: ONSET + 45.0..ONSET + 100.0, ..under(crowd) }.run(0);
    assert_regulars_are_served(&outcome);
    assert!(outcome.of["regular"].mean_wait() < 1.0);
}

#[test]
fn a_crowd_that_grows_for_an_hour() {
    let crowd = Traffic::crowd(Tool).asking_for(&[History]).at(Pace::Growing(12.0)).during(0.0..3600.0);
    let outcome = Scenario { judged: 1500.0..3500.0, ..under(crowd) }.run(0);
    assert_regulars_are_served(&outcome);
}

#[test]
fn a_crowd_that_is_there_from_the_start() {
    for pace in [Pace::PerSecond(20.0), Pace::Connections(100)] {
        for outcome in
            (Scenario { judged: 30.0..200.0, ..under(Traffic::crowd(Browser).at(pace).during(0.0..END)) }).runs()
        {
            assert!(outcome.of["new"].served() >= 0.95 && outcome.of["regular"].served() >= 0.9);
            assert_eq!(starts(&outcome), 1);
        }
    }
}

#[test]
fn a_crowd_that_comes_in_waves_finds_the_guard_still_on() {
    let wave = |number: u32| ONSET + 70.0 * f64::from(number);
    let waves = (0..12).map(|number| Traffic::crowd(Browser).during(wave(number)..wave(number) + 15.0));
    let outcome = Scenario { judged: ONSET..wave(12), ..Scenario::new(people(1.0, waves)) }.run(0);
    assert_all_are_served(&outcome);
    assert!(starts(&outcome) <= 3);
}

#[test]
fn long_polls_sockets_clones_and_uploads_keep_working_and_hold_no_places() {
    let traffic = people(1.0, slow_by_nature().into_iter().chain([Traffic::crowd(Browser)]));
    for outcome in Scenario::new(traffic).runs() {
        assert_all_are_served(&outcome);
        assert!(["poll", "socket", "clone", "upload"].iter().all(|name| outcome.of[name].served() >= 0.9));
        assert!(outcome.of["regular"].mean_wait() < 1.0);
    }
}

#[test]
fn a_database_that_slows_down_during_a_crowd_gets_its_places_back_and_loses_them_again() {
    let origin = Origin { slow_database: (ONSET + 40.0..ONSET + 140.0, 2.0), ..Origin::default() };
    let scenario = Scenario { origin, ..under(Traffic::crowd(Browser)) };
    for outcome in (Scenario { judged: ONSET + 65.0..ONSET + 140.0, ..scenario.clone() }).runs() {
        assert_regulars_are_served(&outcome);
        assert!(outcome.of["new"].served() >= 0.9);
    }
    for outcome in (Scenario { judged: ONSET + 160.0..ONSET + 260.0, ..scenario }).runs() {
        assert_all_are_served(&outcome);
        assert!(outcome.of["regular"].mean_wait() < 0.6);
    }
}

#[test]
fn a_stall_during_a_crowd_is_not_taken_for_the_origins_speed() {
    let origin = Origin { stalls: vec![ONSET + 30.0..ONSET + 40.0], ..Origin::default() };
    let crowd = Traffic::crowd(Robot).asking_for(&[Page]).at(Pace::PerSecond(60.0));
    for outcome in (Scenario { origin, judged: ONSET + 50.0..END, ..under(crowd) }).runs() {
        assert_all_are_served(&outcome);
        assert!(outcome.of["regular"].mean_wait() < 0.6 && outcome.events.len() == 1);
    }
}

#[test]
fn quick_answers_from_a_cache_do_not_hide_a_crowd() {
    let cached = Traffic::new("cached", Person, &[Cached], 30.0);
    for outcome in Scenario::new(people(1.0, [cached, Traffic::crowd(Browser).asking_for(&[Blame])])).runs() {
        assert_regulars_are_served(&outcome);
    }
}

#[test]
fn a_single_page_application_is_guarded_by_the_time_of_its_calls() {
    let regulars = Traffic::new("regular", Person, &[Shell], 1.5).with_members(15, 1);
    let newcomers = Traffic::new("deep", Person, &[Shell], 0.5);
    for outcome in Scenario::new(vec![regulars, newcomers, Traffic::crowd(Browser).asking_for(&[Shell])]).runs() {
        assert!(outcome.of["regular"].served() >= 0.97 && outcome.of["deep"].served() >= 0.9);
        assert!(outcome.of["regular"].mean_wait() < 1.0 && outcome.events.len() == 1);
    }
}

#[test]
fn hidden_robots_of_any_day_are_turned_away_when_the_origin_can_no_longer_bear_them() {
    let origin = Origin { busy_machine: (ONSET..f64::MAX, 3.0), ..Origin::default() };
    let hidden = Traffic::new("hidden", Browser, &[Blame], 4.0);
    for outcome in (Scenario { origin, ..Scenario::new(people(1.0, [hidden])) }).runs() {
        assert!(outcome.of["regular"].served() >= 0.9);
    }
}

#[test]
fn a_site_with_no_html_is_guarded_against_a_crowd_on_its_archives() {
    let calls = Traffic::new("tool", Tool, &[Call], 20.0).with_members(20, 1);
    for outcome in Scenario::new(vec![calls, Traffic::crowd(Tool).asking_for(&[Archive])]).runs() {
        assert!(outcome.of["tool"].served() >= 0.97 && outcome.of["crowd"].origin_used < 0.7);
    }
}

#[test]
fn large_and_small_and_slow_origins() {
    for (workers, slowness, scale, rate) in [(1, 1.0, 0.25, 8.0), (32, 1.0, 8.0, 160.0), (20, 10.0, 0.5, 10.0)] {
        let origin = Origin { workers, slowness, ..Origin::default() };
        let traffic = people(scale, [Traffic::crowd(Browser).at(Pace::PerSecond(rate))]);
        let outcome = Scenario { origin, judged: ONSET + 20.0..ONSET + 120.0, ..Scenario::new(traffic) }.run(0);
        assert_regulars_are_served(&outcome);
        assert!(outcome.of["new"].served() >= 0.9);
    }
}

#[test]
fn regulars_are_still_served_on_the_third_day() {
    let origin = Origin { workers: 1, slowness: 2.0, ..Origin::default() };
    let flash = Traffic::crowd(Tool).asking_for(&[Blame]).at(Pace::PerSecond(6.0)).during(3600.0..3630.0);
    let crowd = flash.clone().at(Pace::PerSecond(2.0)).during(3600.0..f64::MAX);
    let judged = 2.0 * 86_400.0..2.05 * 86_400.0;
    let outcome = Scenario { origin, judged, ..Scenario::new(people(0.02, [flash, crowd])) }.run(0);
    assert_regulars_are_served(&outcome);
    assert!(outcome.events.len() < 20, "the guard keeps starting and ending");
}

#[test]
fn a_guard_that_is_always_on_has_regulars_and_keeps_nobody_waiting_for_long() {
    let scenario = Scenario { mode: GuardMode::On, ..under(Traffic::crowd(Browser)) };
    scenario.runs().for_each(|outcome| assert_all_are_served(&outcome));
}

#[test]
fn observe_mode_says_when_the_guard_would_start_and_end_and_touches_nobody() {
    let outcome = Scenario { is_applied: false, ..under(Traffic::crowd(Browser).during(ONSET..ONSET + 20.0)) }.run(0);
    let [(start, GuardEvent::Started { .. }), (_, GuardEvent::Ended)] = outcome.events[..] else {
        panic!("not one crowd")
    };
    assert!(f64::from(start) <= ONSET + 5.0 && outcome.noticed == 0);
}
