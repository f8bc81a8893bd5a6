//! Lists, DNS and signatures are off by default, so the status page offers them once they would be of use.

use std::collections::BTreeSet;
use std::sync::Arc;

use maud::{Markup, html};
use serde::Serialize;

use crate::site::Snapshot;

#[derive(Serialize)]
pub struct VerificationOffer {
    /// Those that have come, and that nothing verifies.
    pub crawlers: BTreeSet<Arc<str>>,
    /// To add under `[verify]`.
    pub lines: Vec<String>,
}

impl VerificationOffer {
    pub fn new(snapshot: &Snapshot) -> Option<Self> {
        let (verify, registry) = (&snapshot.config.verify, &snapshot.registry);
        let switches = [("ranges", verify.ranges), ("dns", verify.dns), ("signatures", verify.signatures)];
        let is_on = |key: &&str| switches.contains(&(key, true));
        let mut seen = BTreeSet::new();
        snapshot.loaded().for_each(|site| seen.extend(site.stats.clients.listed.load().keys().cloned()));

        let (mut crawlers, mut useful) = (BTreeSet::new(), BTreeSet::new());
        for entry in seen.iter().filter_map(|name| registry.entry(name)) {
            let ways = registry.ways_to_verify(entry);
            if !ways.is_empty() && !ways.iter().any(is_on) {
                crawlers.insert(Arc::clone(&entry.name));
                useful.extend(ways);
            }
        }
        // The two ways to verify an address work best together.
        let by_address = useful.iter().any(|key| *key != "signatures");
        let is_offered = |key: &str| useful.contains(key) || by_address && key != "signatures";
        let lines =
            switches.iter().filter(|(key, is_on)| !is_on && is_offered(key)).map(|(key, _)| format!("{key} = true"));
        (!crawlers.is_empty()).then(|| Self { lines: lines.collect(), crawlers })
    }
}

pub fn verification_offer(offer: &VerificationOffer) -> Markup {
    let names: Vec<&str> = offer.crawlers.iter().map(|name| &**name).take(5).collect();
    html! {
        section {
            h2 { "Crawlers that could be verified" }
            p {
                "Others may claim to be " (names.join(" or ")) ". To go by the latest word of the operators, "
                "and to name impostors, add these lines under "
                code { "[verify]" } " in robotgate.toml. robotgate then contacts the crawlers' operators."
            }
            pre { (offer.lines.join("\n")) }
        }
    }
}
