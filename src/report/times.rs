//! `cudald run --times`: how long the device links of a build took.

use super::short::relative;
use crate::base::text::{count, show};
use crate::plan::times::{SECONDS, SECONDS_SAVED, SLOWEST_ARCHITECTURE, SLOWEST_SECONDS};
use crate::plan::{Evidence, Plan};
use serde::{Deserialize, Serialize};

/// One device link.
#[derive(Serialize, Deserialize)]
pub(crate) struct Time {
    output: String,
    seconds: f64,
    saved: f64,
    /// The architecture that takes longest without the cache, and its time. Unknown if nvcc did the work.
    slowest: Option<(String, f64)>,
}

impl Time {
    pub(super) fn of(plan: &Plan) -> Vec<Self> {
        let output = show(std::path::absolute(&plan.output).unwrap_or(plan.output.clone()));
        let of_link = |evidence: &Evidence| {
            let number = |name: &str| evidence.get(name)?.as_f64();
            let architecture = evidence.get(SLOWEST_ARCHITECTURE).and_then(|name| name.as_str());
            Some(Self {
                output: output.clone(),
                seconds: number(SECONDS)?,
                saved: number(SECONDS_SAVED)?,
                slowest: architecture.map(str::to_owned).zip(number(SLOWEST_SECONDS)),
            })
        };
        plan.device_links.iter().filter_map(of_link).collect()
    }
}

/// The totals, and a row for each link, the longest first.
pub(crate) fn table(times: &[Time]) -> Vec<String> {
    if times.is_empty() {
        return vec!["cudald: did no device link".into()];
    }
    let (took, saved) = times.iter().fold((0.0, 0.0), |(took, saved), link| (took + link.seconds, saved + link.saved));
    let row = |time: &str, saved: &str, slowest: &str, output: &str| {
        format!("  {time:>8}  {saved:>8}  {slowest:<18} {output}")
    };
    let mut lines = vec![
        format!(
            "cudald: {} took {}; the cache saved {}",
            count(times.len(), "device link"),
            seconds(took),
            seconds(saved)
        ),
        row("time", "saved", "slowest", "output"),
    ];
    let mut links: Vec<_> = times.iter().collect();
    links.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    for link in links {
        let slowest = link.slowest.as_ref().map_or("-".into(), |(name, time)| format!("{name}, {}", seconds(*time)));
        lines.push(row(&seconds(link.seconds), &seconds(link.saved), &slowest, &relative(&link.output)));
    }
    lines
}

fn seconds(time: f64) -> String {
    format!("{time:.2} s")
}

#[test]
fn the_longest_link_comes_first() {
    let link = |output: &str, seconds, saved, slowest| Time { output: output.into(), seconds, saved, slowest };
    let expected = [
        "cudald: 2 device links took 61.50 s; the cache saved 2.25 s",
        "      time     saved  slowest            output",
        "   61.00 s    2.25 s  sm_100, 60.00 s    large",
        "    0.50 s    0.00 s  -                  small",
    ];
    assert_eq!(
        table(&[link("small", 0.5, 0.0, None), link("large", 61.0, 2.25, Some(("sm_100".into(), 60.0)))]),
        expected
    );
}
