//! The names of the metrics, and the series gathered under each.

use std::fmt::{Display, Write};
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use enum_map::{Enum, EnumMap};
use strum::{EnumMessage, IntoStaticStr};

use crate::stats::Latencies;

/// Each comment is the metric's help text. A name that ends in `Total` is a counter.
#[derive(Clone, Copy, Enum, EnumMessage, IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Family {
    /// Requests by class and outcome; applied is false for refusals that observe mode let pass.
    RequestsTotal,
    /// Requests by crawler; names in neither the registry nor the file count as other.
    CrawlerRequestsTotal,
    /// Requests by search engine, without those of known impostors.
    SearchEngineRequestsTotal,
    /// 403s that search engines got, without known impostors.
    SearchEngineForbiddenTotal,
    /// Bytes of response bodies sent, by class.
    ResponseBytesTotal,
    /// Bytes of response bodies sent, by crawler.
    CrawlerResponseBytesTotal,
    /// Requests for robots.txt, by crawler.
    RobotsFetchesTotal,
    /// When a crawler last asked for robots.txt.
    RobotsLastFetchTimestampSeconds,
    /// Refusals by the lines of robots.txt that refuse most, applied or not.
    RuleRefusalsTotal,
    /// Requests of crawlers that can be verified, by result.
    VerificationsTotal,
    /// Signed requests, by result; absent while signatures are not checked.
    SignaturesTotal,
    /// Reverse DNS checks, by result.
    DnsLookupsTotal,
    /// Whether the last attempt to read a list of addresses, rules or keys worked.
    AddressListOk,
    /// When such a list was last read whole.
    AddressListConfirmedTimestampSeconds,
    /// Time until the origin's response header.
    UpstreamResponseSeconds,
    /// Time that the origin has spent on requests, by class.
    UpstreamSecondsTotal,
    /// Time that the origin has spent on requests, by crawler.
    CrawlerUpstreamSecondsTotal,
    /// Responses of the origin, by class of status.
    UpstreamResponsesTotal,
    /// Requests that the origin failed to answer.
    UpstreamErrorsTotal,
    /// Server errors of the origin that a browser got.
    BrowserServerErrorsTotal,
    /// Whether the origin hangs, or has failed at least half of the latest requests.
    OriginFailing,
    /// Servers of an origin that has health checks, by state.
    UpstreamServers,
    /// Whether the guard against crowds is on, or would be in observe mode.
    CrowdGuard,
    /// How many requests the guard lets be at the origin at once; absent while it is off.
    CrowdPlaces,
    /// Requests that came while the guard was on, by rank and result.
    CrowdRequestsTotal,
    /// Visitors that the guard remembers, on all sites.
    CrowdVisitors,
    /// How many requests robots may have at the origin at once; absent without a limit.
    RobotConcurrencyLimit,
    /// Robots' requests that are now at the origin, slow, or in the queue.
    RobotRequests,
    /// Requests that had to queue for a place at the origin, whether or not they got one.
    QueuedRequestsTotal,
    /// Time that requests spent in the queue.
    QueuedSecondsTotal,
    /// Robots that were cut off for sending or reading slowly while others waited.
    SlowRobotsCutOffTotal,
    /// Requests that were held until a rate allowed them, or would have been in observe mode.
    HeldRequestsTotal,
    /// Time for which requests were held.
    HeldSecondsTotal,
    /// Requests that are being held now, on all sites.
    HeldRequestsWaiting,
    /// Browser checks that were given, and that were passed; absent without the check.
    BrowserChecksTotal,
    /// Browser checks since the start that nobody has passed.
    BrowserChecksAbandoned,
    /// Whether the files that all sites share are in force as written.
    ConfigOk,
    /// Whether the main file has a change that only a restart brings into force.
    RestartNeeded,
    /// Changes to configuration, rules or certificates, by result.
    ReloadsTotal,
    /// When a change last came into force.
    LastReloadSuccessTimestampSeconds,
    /// Whether a site is being served.
    SiteLoaded,
    /// Whether a site's file and certificate are in force as written.
    SiteConfigOk,
    /// 1 in enforce mode, 0 in observe mode.
    SiteEnforcing,
    /// Whether a site has a problem of this kind, which the status page describes.
    SiteWarning,
    /// Allow and Disallow lines in force.
    Rules,
    /// Whether the rules in force are what the source now holds.
    RulesOk,
    /// When the rules in force came into force.
    RulesChangedTimestampSeconds,
    /// When the source was last seen to hold the rules in force; 0 for never.
    RulesConfirmedTimestampSeconds,
    /// When a site's certificate ends.
    CertificateExpiryTimestampSeconds,
    /// When a site's certificate became valid.
    CertificateStartTimestampSeconds,
    /// Whether a site that uses ACME has a certificate, and its last attempt to get one has not failed.
    AcmeOk,
    /// Bans that hold.
    Bans,
    /// Bans that this node imposed, by cause.
    BansImposedTotal,
    /// Whether the shared store is in use; absent without one.
    StoreUp,
    /// Charges on a node with a shared store, by where they were decided.
    StoreChargesTotal,
    /// Entries in the tables that clients can grow.
    TableEntries,
    /// Entries that a table's cap pushed out early.
    TableEvictionsTotal,
    /// Open client connections.
    Connections,
    /// Requests that robotgate's own reader took, on the short path.
    ShortPathRequestsTotal,
    /// Connections and requests turned away before any site's rules.
    RejectedTotal,
    /// Lines that the decision log could not write.
    DecisionLogDroppedTotal,
    /// Messages that standard error did not take.
    MessagesDroppedTotal,
    /// Whether the history of the status page is being saved.
    HistoryOk,
    /// Always 1; the label is the version.
    BuildInfo,
}

/// Each family's lines, as text. A scrape of many sites would need far more memory as objects.
#[derive(Default)]
pub struct Families {
    lines: EnumMap<Family, String>,
    /// Whether a counter that is still at zero is left out.
    pub omits_zeros: bool,
}

pub type Labels<'a> = &'a [(&'a str, &'a str)];

impl Family {
    fn name(self) -> &'static str {
        self.into()
    }

    fn kind(self) -> &'static str {
        match self {
            Self::UpstreamResponseSeconds => "histogram",
            _ if self.name().ends_with("_total") => "counter",
            _ => "gauge",
        }
    }
}

impl Families {
    pub fn add(&mut self, family: Family, labels: Labels, value: u64) {
        if value > 0 || self.shows_zero(family) {
            self.write(family, "", labels, value);
        }
    }

    pub fn add_even_if_zero(&mut self, family: Family, labels: Labels, value: u64) {
        self.write(family, "", labels, value);
    }

    pub fn add_fraction(&mut self, family: Family, labels: Labels, value: f64) {
        if value > 0.0 || self.shows_zero(family) {
            self.write(family, "", labels, value);
        }
    }

    /// An alert misses all that a counter has counted before it first appears.
    fn shows_zero(&self, family: Family) -> bool {
        use Family::{BrowserChecksTotal, SearchEngineForbiddenTotal, SearchEngineRequestsTotal};
        let is_alerted_on =
            matches!(family, SearchEngineRequestsTotal | SearchEngineForbiddenTotal | BrowserChecksTotal);
        !self.omits_zeros || family.kind() == "gauge" || is_alerted_on
    }

    /// One series for each count, with its key as the value of `label`.
    pub fn add_each<'a, K: Into<&'static str>>(
        &mut self,
        family: Family,
        labels: Labels,
        label: &str,
        counts: impl IntoIterator<Item = (K, &'a AtomicU64)>,
    ) {
        for (key, count) in counts {
            self.add(family, &[labels, &[(label, key.into())]].concat(), count.load(Relaxed));
        }
    }

    pub fn add_histogram(&mut self, family: Family, labels: Labels, latencies: &Latencies) {
        let buckets @ [.., (_, count)] = latencies.cumulative();
        if self.omits_zeros && count == 0 {
            return;
        }
        for (bound, count) in buckets {
            let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
            self.write(family, "_bucket", &[labels, &[("le", &bound)]].concat(), count);
        }
        self.write(family, "_sum", labels, latencies.seconds());
        self.write(family, "_count", labels, count);
    }

    fn write(&mut self, family: Family, suffix: &str, labels: Labels, value: impl Display) {
        let text = &mut self.lines[family];
        text.extend(["robotgate_", family.name(), suffix]);
        for (place, (name, value)) in labels.iter().enumerate() {
            text.extend([if place == 0 { "{" } else { "," }, name, "=\""]);
            for character in value.chars() {
                match character {
                    '\\' | '"' | '\n' => text.extend(character.escape_default()),
                    _ => text.push(character),
                }
            }
            text.push('"');
        }
        _ = writeln!(text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }

    /// Frees each family once it is written.
    pub fn finish(self, out: &mut impl io::Write) -> io::Result<()> {
        for (family, lines) in self.lines.into_iter().filter(|(_, lines)| !lines.is_empty()) {
            let (name, help) = (family.name(), family.get_documentation().unwrap_or_default());
            writeln!(out, "# HELP robotgate_{name} {help}\n# TYPE robotgate_{name} {}", family.kind())?;
            out.write_all(lines.as_bytes())?;
        }
        Ok(())
    }
}
