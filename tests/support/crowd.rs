//! A crowd whose requests stay at the origin.

use super::{Client, FIREFOX, NAVIGATION, Robotgate};

/// Sends strangers to `/hold`, which the site's robots.txt must disallow, and returns once the guard is on.
pub fn start_a_crowd(gate: &Robotgate) -> Vec<Client> {
    let send = |number| {
        let mut client = Client::connect(gate.proxy);
        let who = format!("User-Agent: {FIREFOX}\r\nX-Forwarded-For: 198.51.100.{number}\r\n{NAVIGATION}");
        client.send(format!("GET /hold HTTP/1.1\r\nHost: example.org\r\n{who}\r\n"));
        client
    };
    let (mut numbers, mut crowd) = (0..250, Vec::new());
    super::eventually("the guard is on", || {
        crowd.extend(numbers.next().map(send));
        gate.metric("crowd_guard", &[]) == 1.0
    });
    crowd
}
