//! What the log says of a link in parts.

use crate::plan::{Evidence, LastingFix, Rewrite};
use serde_json::Value;

const PARTS: &str = "parts";
const REUSED: &str = "parts_reused";
/// Why modules were put into one part.
const MERGED: &str = "merged";
/// Why there are no parts at all.
const WHOLE_REASON: &str = "whole_reason";

pub(in super::super) fn note_parts(parts: usize, reused: usize, reasons: Vec<String>, evidence: &mut Evidence) {
    reasons.iter().for_each(|reason| tracing::debug!("thin LTO merges {reason}"));
    evidence.insert(PARTS.into(), parts.into());
    evidence.insert(REUSED.into(), reused.into());
    evidence.insert(MERGED.into(), reasons.into());
}

pub(in super::super) fn note_whole(reason: &anyhow::Error, evidence: &mut Evidence) {
    tracing::debug!("thin LTO links the whole: {reason:#}");
    note_parts(1, 0, Vec::new(), evidence);
    evidence.insert(WHOLE_REASON.into(), format!("{reason:#}").into());
}

/// For a link that came from the cache whole.
pub(in super::super) fn note_all_reused(evidence: &mut Evidence) {
    if let Some(parts) = evidence.get(PARTS).cloned() {
        evidence.insert(REUSED.into(), parts);
    }
}

/// No rule asks for the device link on a user's nvcc line. In parts it differs from nvcc's, so it is
/// reported like a rewrite.
pub(in crate::execute) fn as_rewrite(evidence: &Evidence) -> Option<Rewrite> {
    let (parts, reused) = (evidence.get(PARTS)?, evidence.get(REUSED)?);
    let summary = match evidence.get(WHOLE_REASON).and_then(Value::as_str) {
        Some(reason) => format!("linked the whole despite CUDALD_LTO=thin: {reason}"),
        None => format!("linked in parts as CUDALD_LTO=thin asks: {parts} in all, {reused} reused"),
    };
    let fix = || "none is needed; unset CUDALD_LTO for nvcc's own result".to_owned();
    Some(Rewrite::new("device-link", summary, evidence.clone(), LastingFix::everywhere(&fix())))
}
