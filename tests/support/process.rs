use std::fs::File;
use std::io::{Seek, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;

use rustix::process::{Pid, Signal, kill_process};
use socket2::{Domain, Socket, Type};

use super::eventually;

/// A child that ends with the test.
pub struct Process {
    child: Child,
    log: PathBuf,
}

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A port that only its caller will use, also after the server on it has stopped.
///
/// The socket stays bound until the tests end, so Linux gives the port to nobody else. It never listens, so
/// connections are refused, and a server can bind the port too: they all set `SO_REUSEADDR`.
pub fn free_port() -> u16 {
    static RESERVED: Mutex<Vec<Socket>> = Mutex::new(Vec::new());
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let port = socket.local_addr().unwrap().as_socket().unwrap().port();
    RESERVED.lock().unwrap().push(socket);
    port
}

pub fn run(command: &mut Command, input: &[u8]) -> Outcome {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input).unwrap();
    stdin.rewind().unwrap();
    let output = command.stdin(stdin).output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Outcome { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

impl Outcome {
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {}{}", self.stdout, self.stderr))
    }
}

impl Process {
    /// Both of its outputs go to `log`.
    pub fn start(command: &mut Command, log: &Path) -> Self {
        File::create(log).unwrap();
        let file = File::options().append(true).open(log).unwrap();
        let child = command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")), log: log.into() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    #[track_caller]
    pub fn wait_for_port(self, port: u16) -> Self {
        eventually(&format!("port {port} accepts"), || TcpStream::connect(("127.0.0.1", port)).is_ok());
        self
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Each thread's directory in /proc.
    pub fn threads(&self) -> impl Iterator<Item = std::fs::DirEntry> {
        std::fs::read_dir(format!("/proc/{}/task", self.id())).unwrap().flatten()
    }

    /// Returns once every thread has stopped, which the signal alone does not promise.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        eventually("it has stopped", || {
            self.threads().all(|thread| {
                std::fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| stat.contains(") T "))
            })
        });
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process ends", || self.exited().is_some());
        self.child.wait().unwrap()
    }

    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// A figure of /proc/PID/status in KiB, such as `VmHWM`.
    pub fn memory(&self, field: &str) -> u64 {
        self.try_memory(field).expect("the process is running")
    }

    pub fn try_memory(&self, field: &str) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().nth(1)?.parse().ok()
    }

    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap().count()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "--- {} ---\n{}",
                self.log.display(),
                &log[log.floor_char_boundary(log.len().saturating_sub(3000))..]
            );
        }
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
