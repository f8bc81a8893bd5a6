//! A git repository with a long history, made by editing this project's own source again and again.

use std::fmt::Write;
use std::process::Command;

use crate::programs::shell;
use crate::support::{Setup, repository, run};

const COMMITS: usize = 4000;

pub const FILES: [&str; 6] = [
    "config/values.rs",
    "config/global.rs",
    "robots/parse.rs",
    "message/secrets.rs",
    "store/bans.rs",
    "reload/files.rs",
];

/// Leaves it in the folder `work`, and gives its commits, the newest first.
pub fn create(setup: &Setup) -> Vec<String> {
    let read = |name| std::fs::read_to_string(repository().join("src").join(name)).unwrap();
    let mut files = FILES.map(|name| read(name).lines().map(String::from).collect::<Vec<_>>());
    let (mut random, mut stream) = (fastrand::Rng::with_seed(1), String::new());
    for number in 0..COMMITS {
        let (time, message) = (1_600_000_000 + 3600 * number, format!("Change {number}\n"));
        _ = writeln!(stream, "commit refs/heads/main\ncommitter test <test@example.org> {time} +0000");
        _ = write!(stream, "data {}\n{message}", message.len());
        for (name, lines) in FILES.iter().zip(&mut files) {
            if number == 0 || random.u8(..3) == 0 {
                let copied = lines[random.usize(..lines.len())].clone();
                lines.insert(random.usize(..lines.len()), copied);
                let text = lines.join("\n") + "\n";
                _ = write!(stream, "M 644 inline {name}\ndata {}\n{text}", text.len());
            }
        }
    }
    shell(setup, "git init -q -b main work").success();
    run(Command::new("git").args(["-C", &setup.arg("work"), "fast-import", "--quiet"]), stream.as_bytes()).success();
    shell(setup, "cd work; git reset -q --hard; git rev-list main").success().lines().map(Into::into).collect()
}
