//! Web Bot Auth.

use serde_json::json;

use crate::support::*;

const RULES: &str = "User-agent: PartnerBot\nDisallow: /private\n";
const DIRECTORY: &str = "/.well-known/http-message-signatures-directory";

fn verifying(agent: &str, keys: &str) -> Setup {
    let setup = Setup::new(RULES).main("clients = 'clients.toml'", "[verify]\nsignatures = true\nrefresh = '1h'");
    setup.write("clients.toml", with_signature_agent(agent, keys));
    setup
}

fn with_key_file(agent: &str, key: &AgentKey) -> Setup {
    let setup = verifying(agent, "keys = 'keys.json'");
    setup.write("keys.json", key.directory());
    setup
}

/// A browser's header is refused only if the signature makes it PartnerBot's.
fn counts(gate: &Robotgate, headers: &str) -> bool {
    get(gate.proxy, FIREFOX, "/private?a=1", headers).status == 403
}

#[test]
fn a_key_may_be_named_by_the_kid_in_its_own_directory() {
    let (key, stranger) = (AgentKey::new(1), AgentKey::new(2));
    let setup = with_key_file(AGENT, &key);
    setup.write("keys.json", key.directory().replace("\"crv\"", "\"kid\":\"a1B2c3\",\"crv\""));
    let (gate, signing) = (setup.start(), Signing::new("example.org", AGENT));
    let tries = [(&key, "a1B2c3"), (&key, &*key.id()), (&key, "a1b2c3"), (&stranger, "a1B2c3")];
    assert_eq!(tries.map(|(key, id)| counts(&gate, &key.sign_as(id, &signing))), [true, true, false, false]);
}

#[test]
fn a_signature_may_cover_a_parameter_of_the_query_and_each_form_of_a_header() {
    let key = AgentKey::new(1);
    let setup = with_key_file(AGENT, &key);
    let gate = setup.start();
    let target = "/private?q=green+tea%2a~&fa%c3%a7ade%22=&twice=1&twice=1";
    let headers = "X-Map: a=1,   b=(c  d);e\r\nX-List: 1.50\r\nX-List: ?1\r\nCookie: a=1\r\nCookie: b=2\r\n";
    for (component, value, is_verified) in [
        (r#""@query-param";name="q""#, "green%20tea*%7E", true),
        (r#""@query-param";name="fa%C3%A7ade%22""#, "", true),
        (r#""@query-param";name="q""#, "black%20tea*%7E", false),
        (r#""@query-param";name="twice""#, "1", false),
        (r#""@query-param";name="absent""#, "", false),
        (r#""x-map";sf"#, "a=1, b=(c d);e", true),
        (r#""x-list";sf"#, "1.5, ?1", true),
        (r#""x-map";sf;key="b""#, "(c d);e", true),
        (r#""x-list";bs"#, ":MS41MA==:, :PzE=:", true),
        (r#""x-list";bs;sf"#, ":MS41MA==:, :PzE=:", false),
        (r#""x-absent";bs"#, "", false),
        (r#""x-list";tr"#, "1.50, ?1", false),
        (r#""cookie""#, "a=1; b=2", true),
    ] {
        let mut signing = Signing::new("example.org", AGENT);
        signing.components.push((component.into(), value.into()));
        let status = get(gate.proxy, FIREFOX, target, &(key.sign(&signing) + headers)).status;
        assert_eq!(status == 403, is_verified, "{component}: {value}");
    }
}

/// The Ed25519 examples of draft-meunier-webbotauth-httpsig-protocol-02, with the key of RFC 9421 B.1.4.
#[test]
fn the_drafts_vectors_verify_until_they_expire() {
    let vector = |agent: &str, component: &str, expires: u64, nonce: &str, signature: &str| {
        let input = format!(
            r#"sig2=("@authority" {component});created=1735689600;keyid="poqkLGiymh_W0uP6PZFw-dvez3QJT5SolqXBCW38r0U";alg="ed25519";expires={expires};nonce="{nonce}";tag="web-bot-auth""#
        );
        json!({ "Signature-Agent": agent, "Signature-Input": input, "Signature": format!("sig2=:{signature}:") })
    };
    let vectors = [
        vector(
            r#"agent2="https://signature-agent.test""#,
            r#""signature-agent";key="agent2""#,
            4_889_289_600,
            "n9p433xm+NJ3ph3upfBIGmsuwHw387YV7Q/F+6BSpGCVjYCqQw6rznNA8PVVLySrAWsv0hQtFioQb6E1YsauiA==",
            "RdNFx5Bj6au3YgAMQL/RzmUlZE8QZLIaXGRpw985hWnwPfMxT228NMk6ehRS1PSl4e8PhbNZACSanGdhEwYCCg==",
        ),
        vector(
            r#""https://signature-agent.test""#,
            r#""signature-agent""#,
            1_735_693_200,
            "e8N7S2MFd/qrd6T2R3tdfAuuANngKI7LFtKYI/vowzk4lAZYadIX6wW25MwG7DCT9RUKAJ0qVkU0mEeLElW1qg==",
            "jdq0SqOwHdyHr9+r5jw3iYZH6aNGKijYp/EstF4RQTQdi5N5YYKrD+mCT1HA1nZDsi6nJKuHxUi/5Syp3rLWBA==",
        ),
    ];
    let setup = verifying("https://signature-agent.test", "keys = 'keys.json'").site("hosts = 'example.com'");
    setup.write(
        "keys.json",
        r#"{"keys":[{"kty":"OKP","crv":"Ed25519","x":"JrQLj5P_89iXES9-vFgrIy29clF9CC_oPPsw3c5D0bs"}]}"#,
    );
    for (at, results) in [
        ("2024-12-31T23:58:00Z", ["invalid", "invalid"]),
        ("2024-12-31T23:59:30Z", ["verified", "verified"]),
        ("2025-01-01T02:00:00Z", ["verified", "invalid"]),
        ("2025-01-02T01:00:00Z", ["invalid", "invalid"]),
    ] {
        let question =
            |headers| json!({ "user_agent": FIREFOX, "url": "https://example.com/", "at": at, "headers": headers });
        for (answer, result) in setup.explain(vectors.iter().map(question)).iter().zip(results) {
            assert_eq!(
                (&answer["signature"], answer["crawler"] == "PartnerBot"),
                (&json!(result), result == "verified"),
                "{at}"
            );
        }
    }
}

#[test]
fn the_key_of_the_rfcs_examples_signs_for_no_real_agent() {
    let seed = data_encoding::BASE64URL_NOPAD.decode(b"n4Ni-HpISpVObnQMW0wOhCKROaIKqKtW_2ZYb2p9KcU").unwrap();
    let key = AgentKey::from_seed(&seed);
    for (agent, is_verified) in [(AGENT, false), ("https://partner.test", true)] {
        let setup = with_key_file(agent, &key);
        assert_eq!(counts(&setup.start(), &key.sign(&Signing::new("example.org", agent))), is_verified);
    }
}

#[test]
fn a_signed_request_is_that_crawler_whatever_its_user_agent() {
    let key = AgentKey::new(1);
    let setup = with_key_file(AGENT, &key);
    let gate = setup.start();
    let plain = Signing::new("example.org", AGENT);
    let whole_url = plain.clone().covering("@target-uri", "http://example.org/private?a=1");
    let parts = plain.clone().covering("@method", "GET").covering("@path", "/private").covering("@query", "?a=1");
    for headers in [
        key.sign(&plain),
        key.sign(&plain.clone().in_dictionary_form()),
        key.sign(&Signing::new("example.org", &format!("{AGENT}{DIRECTORY}"))),
        key.sign(&whole_url),
        key.sign(&parts.covering("@scheme", "http").covering("user-agent", FIREFOX)),
        format!("Host: EXAMPLE.org:80\r\n{}", key.sign(&plain)),
        format!("Host: example.org:8080\r\n{}", key.sign(&Signing::new("example.org:8080", AGENT))),
        format!("Signature-Input: cdn=();tag=\"other\"\r\nSignature: cdn=:AA==:\r\n{}", key.sign(&plain)),
    ] {
        assert!(counts(&gate, &headers), "{headers}");
    }
    assert_eq!(gate.metric("signatures_total", &[("result", "verified")]), 8.0);

    assert_eq!(get(gate.proxy, FIREFOX, "/", &key.sign(&plain)).status, 200);
    let told = setup.origin.last().headers;
    assert_eq!(
        (told.get("robotgate-crawler"), told.get("robotgate-verification")),
        (Some("PartnerBot"), Some("verified"))
    );
}

#[test]
fn a_bad_signature_counts_as_none_and_causes_no_fetch() {
    let (key, other_key, operator, stranger) = (AgentKey::new(1), AgentKey::new(2), Origin::start(), Origin::start());
    operator.serve(DIRECTORY, 200, "", &key.directory());
    stranger.serve(DIRECTORY, 200, "", &key.directory());
    let setup = verifying(&operator.url(), "").site("deny_impostors = true");
    setup.write_site("other", "");
    let gate = setup.start();
    let good = Signing::new("example.org", &operator.url());
    eventually("the keys have come", || counts(&gate, &key.sign(&good)));

    let for_other_site = key.sign(&Signing::new("other.org", &operator.url()));
    let covering_only = |place: usize| Signing { components: vec![good.components[place].clone()], ..good.clone() };
    let invalid = [
        for_other_site.clone(),
        format!("X-Forwarded-Host: other.org\r\nX-Forwarded-Authority: other.org\r\n{for_other_site}"),
        key.sign(&Signing::new("example.org:8443", &operator.url())),
        other_key.sign_as(&key.id(), &good),
        key.sign(&Signing { created: good.created - 900, expires: good.created - 600, ..good.clone() }),
        key.sign(&Signing { created: good.created + 600, ..good.clone() }),
        key.sign(&covering_only(0)),
        key.sign(&covering_only(1)),
        key.sign(&good.clone().covering("@path", "/another")),
        key.sign(&good.clone().covering("x-absent", "")),
        key.sign(&good.clone().covering("@authority", "example.org")),
        key.sign(&good).replace("Signature: sig1", "Signature: sig2"),
        format!("Signature: padding=\"{}\"\r\n{}", "a".repeat(5000), key.sign(&good)),
    ];
    let unverified = [other_key.sign(&good), key.sign(&Signing::new("example.org", &stranger.url()))];
    for (result, cases) in [("invalid", &invalid[..]), ("unverified", &unverified[..])] {
        let before = gate.metric("signatures_total", &[("result", result)]);
        for headers in cases {
            assert!(!counts(&gate, headers), "{headers}");
            assert_eq!(get(gate.proxy, "PartnerBot/1", "/", headers).status, 200, "it makes no impostor: {headers}");
        }
        assert_eq!(gate.metric("signatures_total", &[("result", result)]) - before, 2.0 * cases.len() as f64);
    }
    assert_eq!((operator.count(), stranger.count()), (1, 0));
}

#[test]
fn keys_are_polled_and_outlive_an_outage_and_a_restart() {
    let (old, new, operator) = (AgentKey::new(1), AgentKey::new(2), Origin::start());
    operator.serve(DIRECTORY, 200, "", &old.directory());
    let setup = verifying(&operator.url(), "")
        .main("clients = 'clients.toml'", "[verify]\nsignatures = true\nrefresh = '50ms'");
    let mut gate = setup.start();
    let [by_old, by_new] = [&old, &new].map(|key| key.sign(&Signing::new("example.org", &operator.url())));
    eventually("the first key counts", || counts(&gate, &by_old));
    operator.serve(DIRECTORY, 200, "", &new.directory());
    eventually("the second key counts", || counts(&gate, &by_new));
    assert!(!counts(&gate, &by_old));

    operator.serve("/elsewhere", 200, "", &old.directory());
    operator.serve(DIRECTORY, 302, "Location: /elsewhere\r\n", "");
    gate.wait_for_metric("address_list_ok", &[], 0.0);
    assert_eq!((counts(&gate, &by_new), operator.times_asked("/elsewhere")), (true, 0));
    gate.process.stop();
    assert!(counts(&setup.start(), &by_new));
}

#[test]
fn a_signature_means_nothing_until_the_site_asks() {
    let key = AgentKey::new(1);
    let setup = with_key_file(AGENT, &key).main("clients = 'clients.toml'", "");
    let gate = setup.start();
    assert!(!counts(&gate, &key.sign(&Signing::new("example.org", AGENT))));
    assert_eq!(gate.find_metric("signatures_total", &[]), None);
}

#[test]
fn those_who_borrow_a_signers_name_do_not_spend_its_budget() {
    let key = AgentKey::new(1);
    let setup = with_key_file(AGENT, &key);
    setup.write("robots.txt", "User-agent: PartnerBot\nRequest-rate: 1/1h\n");
    let (gate, signed) = (setup.start(), key.sign(&Signing::new("example.org", AGENT)));
    let statuses = ["", "", &signed, &signed].map(|headers| get(gate.proxy, "PartnerBot/1", "/", headers).status);
    assert_eq!(statuses, [200, 429, 200, 429]);
}

#[test]
fn check_names_what_is_wrong_with_keys() {
    for (agent, keys, said) in [
        (AGENT, "keys = 'keys.json'", "this is not a key set"),
        ("partner.example", "", "a signature agent is a URL"),
        ("http://partner.example", "", "not fetched over plain HTTP"),
    ] {
        let setup = verifying(agent, keys);
        setup.write("keys.json", "-----BEGIN PUBLIC KEY-----");
        let outcome = setup.command(&["check"]);
        assert!(outcome.code == Some(1) && outcome.stdout.contains(said), "{}{}", outcome.stdout, outcome.stderr);
    }
}

#[test]
fn the_status_page_offers_verification_once_it_would_be_of_use() {
    let setup = Setup::new("");
    let gate = setup.start();
    gate.get("Scrapy/2", "/");
    assert!(!gate.admin("/").text().contains("[verify]"));
    gate.get(GOOGLEBOT, "/");
    let page = gate.admin("/").text();
    assert!(page.contains("claim to be Googlebot") && page.contains("ranges = true\ndns = true<"), "{page}");
}
