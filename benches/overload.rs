//! Sixty greedy crawlers and one person, before an origin with four workers.
//!
//! Each crawler has from one to four connections, and ignores Retry-After. BENCH_SECONDS is the length of each run.

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{self, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{scope, sleep, spawn};
use std::time::{Duration, Instant};

use support::{Client, FIREFOX, Process, Setup, free_port, nginx_arguments, read_head};

const WORKERS: usize = 4;
const ROBOT_PLACES: u32 = 3;
const CRAWLERS: usize = 60;
const WORK: Duration = Duration::from_millis(50);

/// After a refusal. Without it, the crawlers would measure this machine's processors instead.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Its workers take requests in their order of arrival, as those of PHP-FPM or gunicorn do.
struct Origin {
    address: SocketAddr,
    /// How long the workers have worked for robots, in microseconds.
    robots_time: Arc<AtomicU64>,
}

struct Figures {
    persons_p99: Duration,
    /// Of the robots' places.
    share_used: f64,
    /// The pages of the crawler that got fewest, over the mean.
    least_part: f64,
}

fn main() {
    let seconds = std::env::var("BENCH_SECONDS").map_or(30, |value| value.parse().unwrap());
    let (origin, length) = (Origin::start(), Duration::from_secs(seconds));
    // The guard against crowds would step in, and `forge` measures that.
    let site = format!("upstream = 'http://{}'\ncrowd.guard = 'off'", origin.address);
    let [open, limited] = [site.clone(), format!("{site}\norigin.robot_concurrency = {ROBOT_PLACES}")]
        .map(|site| Setup::new("").main("", "[log]\ndecisions = 'off'").site(&site));
    let (open_gate, limited_gate) = (open.start(), limited.start());
    let (nginx_address, _nginx) = start_nginx(&open, origin.address);

    println!("| Proxy | The person's p99 | ÷ idle | The robots' share used | The least part ÷ a fair part |");
    println!("|---|---|---|---|---|");
    for (name, address) in [
        ("robotgate, no limit", open_gate.proxy),
        ("robotgate, `robot_concurrency = 3`", limited_gate.proxy),
        ("nginx, `limit_conn` 3", nginx_address),
    ] {
        let idle = persons_p99(address, Instant::now() + length / 2);
        let Figures { persons_p99, share_used, least_part } = overload(address, &origin, length);
        let (milliseconds, ratio) = (persons_p99.as_millis(), persons_p99.div_duration_f64(idle));
        println!("| {name} | {milliseconds} ms | {ratio:.2} | {:.0}% | {least_part:.2} |", share_used * 100.0);
    }
}

fn overload(proxy: SocketAddr, origin: &Origin, length: Duration) -> Figures {
    let pages: [AtomicU64; CRAWLERS] = std::array::from_fn(|_| AtomicU64::new(0));
    let (end, time_before) = (Instant::now() + length, origin.robots_time.load(Relaxed));
    let (persons_p99, robots_time) = scope(|scope| {
        for (number, pages) in pages.iter().enumerate() {
            for _ in 0..=number % 4 {
                scope.spawn(move || crawl(proxy, number, pages, end));
            }
        }
        let person = scope.spawn(|| persons_p99(proxy, end));
        sleep(end.saturating_duration_since(Instant::now()));
        let robots_time = origin.robots_time.load(Relaxed) - time_before;
        (person.join().unwrap(), Duration::from_micros(robots_time))
    });
    let pages = pages.map(AtomicU64::into_inner);
    let fair_part = pages.iter().sum::<u64>() as f64 / CRAWLERS as f64;
    Figures {
        persons_p99,
        share_used: robots_time.div_duration_f64(length * ROBOT_PLACES),
        least_part: *pages.iter().min().unwrap() as f64 / fair_part,
    }
}

fn crawl(proxy: SocketAddr, number: usize, pages: &AtomicU64, end: Instant) {
    let (name, address) = (format!("Crawler{number}Bot/1.0"), format!("X-Forwarded-For: 192.0.2.{number}\r\n"));
    let mut client = Client::connect(proxy);
    while Instant::now() < end {
        match client.get(&name, "/robot", &address).status {
            200 if Instant::now() < end => _ = pages.fetch_add(1, Relaxed),
            200 => {}
            503 => sleep(RETRY_PAUSE),
            status => panic!("a crawler got {status}"),
        }
    }
}

fn persons_p99(proxy: SocketAddr, end: Instant) -> Duration {
    let (mut client, mut times) = (Client::connect(proxy), Vec::new());
    while Instant::now() < end {
        let start = Instant::now();
        assert_eq!(client.get(FIREFOX, "/person", "").status, 200);
        times.push(start.elapsed());
    }
    times.sort_unstable();
    times[times.len() * 99 / 100]
}

fn start_nginx(setup: &Setup, origin: SocketAddr) -> (SocketAddr, Process) {
    let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
    let http = format!(
        r#"access_log off; keepalive_requests 100000000; limit_conn_log_level info;
        upstream origin {{ server {origin}; keepalive 16; }}
        map $http_user_agent $robots {{ "~*bot" all; }}
        limit_conn_zone $robots zone=robots:1m;
        server {{
            listen {address};
            location / {{
                limit_conn robots {ROBOT_PLACES};
                proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection "";
            }}
        }}"#
    );

    let mut command = Command::new("nginx");
    command.args(nginx_arguments(setup, "nginx", &http));
    (address, Process::start(&mut command, &setup.path("nginx.out")).wait_for_port(address.port()))
}

/// Whether it is for a robot, and where to say that it is done.
type Job = (bool, Sender<()>);

impl Origin {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = Self { address: listener.local_addr().unwrap(), robots_time: Arc::default() };
        let (jobs, queue) = channel::<Job>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..WORKERS {
            let (queue, robots_time) = (Arc::clone(&queue), Arc::clone(&origin.robots_time));
            spawn(move || {
                for (is_robot, done) in std::iter::from_fn(|| queue.lock().unwrap().recv().ok()) {
                    let start = Instant::now();
                    sleep(WORK);
                    if is_robot {
                        robots_time.fetch_add(start.elapsed().as_micros() as u64, Relaxed);
                    }
                    _ = done.send(());
                }
            });
        }
        spawn(move || {
            for socket in listener.incoming().flatten() {
                let jobs = jobs.clone();
                spawn(move || Self::serve(socket, &jobs));
            }
        });
        origin
    }

    fn serve(socket: TcpStream, jobs: &Sender<Job>) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut reader = BufReader::new(socket);
        loop {
            let ((line, _), (done, is_done)) = (read_head(&mut reader)?, channel());
            jobs.send((line.contains("/robot"), done)).unwrap();
            is_done.recv().unwrap();
            reader.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")?;
        }
    }
}
