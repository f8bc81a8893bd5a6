//! A replay's report for a terminal. Every text in a report is printable already.

use std::fmt::Write;

use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanBytes;

use super::crawlers::{CrawlerReport, by_harm};
use super::figures::duration;
use super::harm::Harmed;
use super::model::Report;
use super::replayed::Replayed;
use super::rules::lines_to_paste;
use super::site_detail::SiteDetail;
use super::top_lists::ListsReport;
use crate::stats::TopItem;
use crate::text::{counted, grouped, percent};

const CRAWLERS_SHOWN: usize = 25;
const LINES_SHOWN: usize = 3;
const BANS_SHOWN: usize = 10;

pub fn replay_text(report: &Report, replayed: &Replayed) -> String {
    let mut text = replay_summary(report, replayed);
    for (site, detail) in report.sites.iter().filter_map(|site| Some((site, site.detail.as_ref()?))) {
        if report.sites.len() > 1 {
            _ = writeln!(text, "\n== {}: {} ==", site.name, counted(site.requests, "request"));
        }
        text += &crawlers(detail);
        text.extend(site.crowd.iter().map(|crowd| top_lists(&crowd.lists)));
        text += &site_remarks(detail);
    }
    text + &changes(replayed).unwrap_or_default()
}

/// With a proposed file, it judges that file first.
pub fn replay_summary(report: &Report, replayed: &Replayed) -> String {
    let mut text: String = replayed.warnings.iter().map(|warning| format!("warning: {warning}\n\n")).collect();
    let proposal = replayed.against.as_ref().zip(replayed.proposed.as_ref());
    if let Some((against, proposed)) = proposal {
        let scope = format!(" with {against}");
        text += &verdict(&proposed.harmed, &scope, replayed.all_clear(&scope));
        let (refusals, spared) = (replayed.refusals_sentence(proposed.refused), proposed.cost.spared_sentence());
        _ = writeln!(text, "{refusals}\n{spared}\n\nWith today's rules:");
    }
    let harmed: Vec<_> =
        report.sites.iter().flat_map(|site| &site.detail).flat_map(|detail| &detail.harmed).cloned().collect();
    text += &verdict(&harmed, "", replayed.all_clear("").filter(|_| proposal.is_none()));
    let [from, to] = [report.from, report.to].map(|time| time.strftime("%Y-%m-%d %H:%M"));
    _ = writeln!(text, "{} from {from} to {to} UTC.", counted(report.requests, "request"));
    let sentences =
        [report.cost.robots_sentence(), replayed.refusals_sentence(report.refused), report.cost.spared_sentence()];
    sentences.into_iter().chain(replayed.remarks()).for_each(|sentence| _ = writeln!(text, "{sentence}"));
    if replayed.skipped > 0 {
        _ = writeln!(text, "{} could not be read, such as:", counted(replayed.skipped, "line"));
        for line in &replayed.skipped_samples {
            _ = writeln!(text, "  {}:{}: {}", line.file, line.line, line.text);
        }
    }
    if !replayed.faults_in_rules.is_empty() {
        text += "\nThe rules may not do what they seem to:\n";
        replayed.faults_in_rules.iter().for_each(|fault| _ = writeln!(text, "  {fault}"));
    }
    text
}

fn verdict(harmed: &[Harmed], scope: &str, all_clear: Option<String>) -> String {
    if harmed.is_empty() {
        return all_clear.map(|sentence| sentence + "\n\n").unwrap_or_default();
    }
    let mut text = format!("Search engines, people or their tools that would have been refused{scope}:\n");
    for client in harmed {
        let rule = client.most_by.as_ref().map(|rule| format!(", most by {rule}")).unwrap_or_default();
        _ = writeln!(text, "  {}{rule}", client.summary());
    }
    text + "\n"
}

fn crawlers(detail: &SiteDetail) -> String {
    let all = by_harm(&detail.crawlers);
    let shown = &all[..all.len().min(CRAWLERS_SHOWN)];
    if shown.is_empty() {
        return "\nNo crawler came.\n".into();
    }
    let header = [
        "Client",
        "Class",
        "Requests",
        "403",
        "429",
        "503",
        "Sent",
        "Origin",
        "Peak/min",
        "robots.txt",
        "Hours, 0 to 23 UTC",
    ];
    let mut text = table(&header, 2..10, shown.iter().map(|crawler| row(crawler)));
    if all.len() > shown.len() {
        _ = writeln!(text, "and {} more, which --html and --json have", all.len() - shown.len());
    }
    if detail.crawlers_are_cut {
        text += "There were too many names to keep. The least busy are left out, and others' counts may be too low.\n";
    }
    text + &shown.iter().map(|crawler| conduct(crawler)).collect::<String>()
}

fn row(crawler: &CrawlerReport) -> Vec<String> {
    let cost = crawler.cost;
    let mut cells = vec![crawler.name.to_string(), crawler.class.to_string(), grouped(cost.requests)];
    cells.extend(crawler.refused.by_status().map(grouped));
    cells.push(HumanBytes(cost.bytes).to_string());
    cells.push(if cost.origin_seconds > 0.0 { duration(cost.origin_seconds) } else { "-".into() });
    if !crawler.stands_for_people() {
        cells.extend([
            grouped(crawler.busiest_minute.into()),
            grouped(crawler.robots_fetches),
            sparkline(&crawler.hours),
        ]);
    }
    cells
}

fn conduct(crawler: &CrawlerReport) -> String {
    let mut text = String::new();
    if crawler.unbound_disallowed > 0 {
        let requests = counted(crawler.unbound_disallowed, "request");
        _ = writeln!(text, "\n{} is not bound, and made {requests} for disallowed paths.", crawler.name);
    }
    if !crawler.broken.is_empty() {
        _ = writeln!(text, "\n{} was refused by:", crawler.name);
    }
    for line in crawler.broken.iter().take(LINES_SHOWN) {
        let samples = line.samples[..line.samples.len().min(2)].join(" ");
        _ = writeln!(text, "  {} ({}), such as {samples}", line.place.title(), counted(line.count, "time"));
    }
    if crawler.broken.len() > LINES_SHOWN {
        text += "  and by more, less often\n";
    }
    text
}

fn top_lists(lists: &ListsReport) -> String {
    let row = |item: &TopItem| {
        let time = if lists.all.origin_seconds > 0.0 { duration(item.origin_seconds) } else { "-".into() };
        vec![grouped(item.requests), percent(item.requests, lists.all.requests), time, item.name.clone()]
    };
    let shown = lists.shown.iter().filter(|list| !list.items.is_empty());
    let tables = shown.map(|list| {
        table(&["Requests", "Share", "Origin", list.title], 0..3, list.items.iter().map(|(item, _)| row(item)))
    });
    format!("\nWho loads the site, among all requests:\n{}", tables.collect::<String>())
}

fn site_remarks(detail: &SiteDetail) -> String {
    let mut text = String::new();
    if detail.waiting.held > 0 {
        _ = writeln!(text, "\nRequests that rate_wait would have held: {}", grouped(detail.waiting.held));
    }
    if detail.waiting.robot_concurrency.is_some() {
        text += "\nA log does not show which requests robot_concurrency would have queued or shed.\n";
    }
    if detail.ban_count > 0 {
        _ = writeln!(text, "\nAddresses that would have been banned: {}", grouped(detail.ban_count as u64));
        for ban in detail.bans.iter().take(BANS_SHOWN) {
            _ = writeln!(text, "  {} at {:.0} ({})", ban.network, ban.since, ban.cause.as_str());
        }
        if detail.ban_count > BANS_SHOWN {
            _ = writeln!(text, "  and {} more", grouped((detail.ban_count - BANS_SHOWN) as u64));
        }
    }
    if let Some(lines) = lines_to_paste(&detail.names_to_shut_out, detail.more_names_to_shut_out) {
        _ = write!(text, "\nThe file does not name these crawlers. To shut them out, add:\n\n{lines}");
    }
    if let Some(estimate) = detail.browser_estimate.sentence() {
        _ = writeln!(text, "\n{estimate}");
    }
    if detail.browser_check.is_some() {
        text += "A log has no cookies, so it does not show whom the browser check would have stopped.\n";
    }
    text
}

fn changes(replayed: &Replayed) -> Option<String> {
    let against = replayed.against.as_ref()?;
    if replayed.changes.is_empty() {
        return Some(format!("\nWith {against}, nothing would change.\n"));
    }
    let total = counted(replayed.changes.iter().map(|change| change.requests).sum(), "request");
    let rows = replayed.changes.iter().take(2 * CRAWLERS_SHOWN);
    let rows = rows.map(|change| {
        vec![
            change.client.clone(),
            change.class.to_string(),
            change.summary(),
            grouped(change.requests),
            change.sample.clone(),
        ]
    });
    let more = replayed.changes.len().saturating_sub(2 * CRAWLERS_SHOWN);
    let more = if more > 0 { format!("and {more} more, which --html and --json have\n") } else { String::new() };
    Some(format!(
        "\nWith {against}, {total} would fare otherwise:\n{}{more}",
        table(&["Client", "Class", "Change", "Requests", "For example"], 3..4, rows)
    ))
}

pub fn table(header: &[&str], numbers: std::ops::Range<usize>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (place, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2)).set_cell_alignment(if numbers.contains(&place) {
            CellAlignment::Right
        } else {
            CellAlignment::Left
        });
    }
    format!("\n{}\n", table.trim_fmt())
}

fn sparkline(hours: &[u32; 24]) -> String {
    let peak = u64::from(hours.iter().copied().max().unwrap_or(0).max(1));
    hours
        .iter()
        .map(|count| ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇'][(u64::from(*count) * 7).div_ceil(peak) as usize])
        .collect()
}
