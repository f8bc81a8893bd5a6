//! The forge recipe, in front of a real Gitea.

use crate::programs::{self, shell};
use crate::support::*;

const BLAME: &str = "/tester/project/blame/branch/main/app.js";

#[test]
fn people_and_their_tools_work_under_the_guard_while_crawlers_are_refused() {
    let (setup, port) = (Setup::new(""), free_port());
    let url = format!("http://127.0.0.1:{port}");
    let Some(gitea) = programs::gitea(&setup, &url) else { return };
    let setup = setup.with_recipe("forge", &format!("http://{}", gitea.address));
    setup.write_main("", &format!("[[listen]]\naddress = '127.0.0.1:{port}'"));
    let guard = "crowd = { guard = 'on', disallowed_rate = '1/1d' }";
    setup.write("sites.d/example.toml", format!("{guard}\n{}", setup.read("sites.d/example.toml")));
    let gate = setup.start();
    gate.from("192.0.2.1", FIREFOX, "/user/settings");

    let push = format!(
        "git init -q -b main work; cd work; head -c 3000000 /dev/urandom > data
         for number in $(seq 40); do echo $number > file$number; done; echo 'let a' > app.js; git add .
         git -c user.name=test -c user.email=test@example.org commit -qm files
         git push -q http://tester:test-password@127.0.0.1:{port}/tester/project.git main"
    );
    shell(&setup, &push).success();
    eventually("Gitea has worked through the push", || get(gitea.address, FIREFOX, BLAME, "").status == 200);

    shell(&setup, &format!("git clone -q {url}/tester/project.git clone; cmp work/data clone/data")).success();

    let page = CheckPage::of(&get(gate.proxy, FIREFOX, BLAME, NAVIGATION));
    let pass = cookie_of(&press_button(gate.proxy, &page, ""));
    let pass = pass.trim_start_matches("Cookie: ").trim_end();
    let browse = format!(
        "browser() {{ curl -sSf -b jar -c jar -b '{pass}' -A '{FIREFOX}' \"$@\"; }}
         browser {url}/user/login -o login.html
         csrf=$(sed -n 's/.*name=\"_csrf\" value=\"\\([^\"]*\\)\".*/\\1/p' login.html | head -n 1)
         browser {url}/user/login -d \"_csrf=$csrf&user_name=tester&password=test-password\"
         browser {url}/user/settings | grep -q tester@example.org
         for round in $(seq 12); do browser {url}{BLAME} | grep -q app.js; done"
    );
    shell(&setup, &browse).success();

    let use_token = format!(
        "token=$(gitea -c $PWD/gitea/app.ini admin user generate-access-token -u tester --scopes all --raw | tail -n 1)
         for round in $(seq 40); do curl -sSf -H \"Authorization: token $token\" {url}/api/v1/user | grep -q tester; done"
    );
    shell(&setup, &use_token).success();

    assert_eq!(gate.metric("requests_total", &[("outcome", "rate")]), 0.0, "nobody has had to be refused");
    assert_eq!([gate.status(GPTBOT, "/tester/project"), gate.status("AhrefsBot/7.0", BLAME)], [403; 2]);
    assert_eq!(gate.status(GOOGLEBOT, "/tester/project"), 200);
    assert_eq!(gate.metric("crowd_requests_total", &[("result", "turned-away")]), 1.0, "only the first blame");
}
