//! Starts the other programs, on loopback and with all of their files in the test's folder.

use std::fs::Permissions;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::*;

pub struct Server {
    pub process: Process,
    pub address: SocketAddr,
}

fn start(setup: &Setup, name: &str, port: u16, command: &mut Command) -> Server {
    let process = Process::start(command, &setup.path(&format!("{name}-{port}.out"))).wait_for_port(port);
    Server { process, address: ([127, 0, 0, 1], port).into() }
}

/// A shipped file, unchanged but for its ports.
pub fn shipped(name: &str, ports: &[(u16, u16)]) -> String {
    let text = std::fs::read_to_string(repository().join("conf").join(name)).unwrap();
    ports.iter().fold(text, |text, (from, to)| text.replace(&format!(":{from}"), &format!(":{to}")))
}

/// The blocks of one language in a page of the manual, from a heading on.
pub fn blocks(page: &str, heading: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join("docs").join(page)).unwrap();
    let (_, section) = text.split_once(&format!("# {heading}\n")).expect("the heading");
    let fenced = section.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).map(String::from).collect()
}

/// `server` is the inside of its one `server` block. It serves `www` and logs to `nginx.log`.
pub fn nginx(setup: &Setup, server: &str) -> Server {
    let port = free_port();
    nginx_with(setup, port, &format!("server {{ listen 127.0.0.1:{port}; root {}; {server} }}", setup.arg("www")))
}

/// `http` is the inside of its `http` block, and listens on `port`.
pub fn nginx_with(setup: &Setup, port: u16, http: &str) -> Server {
    start(setup, "nginx", port, &mut nginx_command(setup, http))
}

/// Loads the Lua module if `http` has a directive of that module, or includes robotgate's handler.
pub fn nginx_command(setup: &Setup, http: &str) -> Command {
    let mut command = Command::new("nginx");
    if http.contains("_by_lua") || http.contains("nginx-http.conf") {
        let modules = ["ndk_http_module", "ngx_http_lua_module"];
        command.args(["-g", &modules.map(|name| format!("load_module /usr/lib/nginx/modules/{name}.so;")).concat()]);
    }
    command.args(nginx_arguments(setup, "nginx", &format!("access_log {}; {http}", setup.arg("nginx.log"))));
    command
}

/// `settings` is the rest of its file. It serves `www`, which the user that it changes to must be able to reach.
pub fn apache(setup: &Setup, settings: &str) -> Server {
    let port = free_port();
    let modules = ["mpm_event", "authz_core", "authz_host", "remoteip"]
        .map(|name| format!("LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n"));
    let own =
        format!("ServerName example.org\nListen 127.0.0.1:{port}\nPidFile apache-{port}.pid\nErrorLog apache.log");
    setup.write("apache.conf", format!("{}{own}\nDocumentRoot www\n{settings}\n", modules.concat()));
    std::fs::set_permissions(setup.path(""), Permissions::from_mode(0o755)).unwrap();
    start(setup, "apache", port, Command::new("apache2").args(["-X", "-d", &setup.arg(""), "-f", "apache.conf"]))
}

/// `site` is the inside of its one site block. It logs to `caddy.log`.
pub fn caddy(setup: &Setup, imports: &str, site: &str) -> Server {
    let (port, log) = (free_port(), setup.arg("caddy.log"));
    let sites = format!("{imports}\nhttp://:{port} {{\nbind 127.0.0.1\nlog {{\noutput file {log}\n}}\n{site}\n}}\n");
    caddy_with(setup, port, &sites)
}

/// `sites` is its file after the global options, and listens on `port`.
pub fn caddy_with(setup: &Setup, port: u16, sites: &str) -> Server {
    setup.write("Caddyfile", format!("{{\nadmin off\nauto_https off\ndefault_bind 127.0.0.1\n}}\n{sites}"));
    let mut command = Command::new("caddy");
    command
        .args(["run", "--config", &setup.arg("Caddyfile")])
        .envs(["HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"].map(|name| (name, setup.path(""))));
    start(setup, "caddy", port, &mut command)
}

/// Reads the folder `traefik` and logs to `traefik.log`. `None` where it is not installed.
pub fn traefik(setup: &Setup, flags: &[&str]) -> Option<Server> {
    if Command::new("traefik").arg("version").output().is_err() {
        skip("traefik is not installed; `make test-interop` fetches it where micromamba is present");
        return None;
    }
    let port = free_port();
    let own = [
        format!("--entryPoints.web.address=127.0.0.1:{port}"),
        format!("--providers.file.directory={}", setup.arg("traefik")),
        format!("--accessLog.filePath={}", setup.arg("traefik.log")),
    ];
    let fixed = [
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
        "--accessLog.format=json",
        "--accessLog.fields.headers.names.User-Agent=keep",
    ];
    Some(start(setup, "traefik", port, Command::new("traefik").args(own).args(fixed).args(flags)))
}

/// `listen` is the inside of its one `listen` section. It logs to `haproxy.log`, as it would to syslog.
pub fn haproxy(setup: &Setup, listen: &str) -> Server {
    let port = free_port();
    let timeouts = "timeout connect 30s\ntimeout client 30s\ntimeout server 30s";
    let own = format!("bind 127.0.0.1:{port}\nmode http\nlog stdout format rfc3164 local0\noption dontlognull");
    setup.write("haproxy.cfg", format!("listen web\n{own}\n{timeouts}\n{listen}\n"));
    let mut command = Command::new("sh");
    command.args(["-c", "exec haproxy -db -f haproxy.cfg >haproxy.log"]).current_dir(setup.path(""));
    start(setup, "haproxy", port, &mut command)
}

pub fn redis(setup: &Setup, port: u16, flags: &[&str]) -> Server {
    let program = std::env::var("ROBOTGATE_TEST_STORE").unwrap_or_else(|_| "redis-server".into());
    start(
        setup,
        "redis",
        port,
        Command::new(program)
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", "", "--dir", &setup.arg("")])
            .args(flags),
    )
}

pub fn prometheus(setup: &Setup) -> Server {
    let port = free_port();
    let flags = [
        format!("--config.file={}", setup.arg("prometheus.yml")),
        format!("--storage.tsdb.path={}", setup.arg("tsdb")),
        format!("--web.listen-address=127.0.0.1:{port}"),
    ];
    start(setup, "prometheus", port, Command::new("prometheus").args(flags))
}

/// Runs a script in the test's folder.
pub fn shell(setup: &Setup, script: &str) -> Outcome {
    run(
        Command::new("sh")
            .args(["-ec", script])
            .current_dir(setup.path(""))
            .env("no_proxy", "*")
            .env("HOME", setup.path("")),
        b"",
    )
}

/// Has the user `tester`, with the password `test-password`. `None` where it is not installed.
pub fn gitea(setup: &Setup, public_url: &str) -> Option<Server> {
    if Command::new("gitea").arg("--version").output().is_err() {
        skip("gitea is not installed; `make test-interop` fetches it where micromamba is present");
        return None;
    }
    let (port, folder) = (free_port(), setup.arg("gitea"));
    let config = format!(
        "WORK_PATH = {folder}\nI_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n\
         [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = {public_url}\nOFFLINE_MODE = true\nDISABLE_SSH = true\n\
         [database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2_v1\n\
         [repository]\nENABLE_PUSH_CREATE_USER = true\nDEFAULT_PUSH_CREATE_PRIVATE = false\n\
         [cron.update_checker]\nENABLED = false\n[log]\nLEVEL = Warn\n"
    );
    setup.write("gitea/app.ini", config);
    let prepare = "gitea -c $PWD/gitea/app.ini migrate
        gitea -c $PWD/gitea/app.ini admin user create --username tester --password test-password --email tester@example.org";
    shell(setup, prepare).success();
    let mut command = Command::new("gitea");
    command.args(["-c", &setup.arg("gitea/app.ini"), "web"]).env("HOME", setup.path(""));
    Some(start(setup, "gitea", port, &mut command))
}
