//! What the log says of a link in parts.

use crate::execute::cache::Claim;
use crate::plan::{Evidence, LastingFix, Rewrite};
use serde_json::Value;

const PARTS: &str = "parts";
const REUSED: &str = "parts_reused";
/// Why modules were put into one part.
const MERGED: &str = "merged";
/// Why there are no parts at all.
const WHOLE_REASON: &str = "whole_reason";

/// `reused` tells of each part whether it came from the cache.
pub(super) fn note_parts(reused: &[bool], reasons: Vec<String>, evidence: &mut Evidence) {
    reasons.iter().for_each(|reason| tracing::debug!("thin LTO merges {reason}"));
    evidence.insert(PARTS.into(), reused.len().into());
    evidence.insert(REUSED.into(), reused.iter().filter(|is_reused| **is_reused).count().into());
    evidence.insert(MERGED.into(), reasons.into());
}

pub(in super::super) fn note_whole(reason: &anyhow::Error, evidence: &mut Evidence) {
    tracing::debug!("thin LTO links the whole: {reason:#}");
    note_parts(&[false], Vec::new(), evidence);
    evidence.insert(WHOLE_REASON.into(), format!("{reason:#}").into());
}

/// Keeps the evidence for the links that will find this one in the cache.
pub(in super::super) fn remember(claim: Claim, evidence: &Evidence) {
    let mut kept = evidence.clone();
    kept.retain(|name, _| [PARTS, MERGED, WHOLE_REASON].contains(&name.as_str()));
    claim.write(&[Value::from(kept).to_string().as_bytes()]);
}

pub(in super::super) fn recall(mut claim: Claim) -> Option<Evidence> {
    let [json] = claim.read()?;
    let mut evidence: Evidence = serde_json::from_slice(&json).ok()?;
    evidence.insert(REUSED.into(), evidence.get(PARTS)?.clone());
    Some(evidence)
}

/// On a user's nvcc line no rule has asked for the device link. Its result is no longer nvcc's, so
/// it is reported like a rewrite.
pub(in crate::execute) fn as_rewrite(evidence: &Evidence) -> Option<Rewrite> {
    let (parts, reused) = (evidence.get(PARTS)?, evidence.get(REUSED)?);
    let summary = match evidence.get(WHOLE_REASON).and_then(Value::as_str) {
        Some(reason) => format!("linked the whole despite CUDALD_LTO=thin: {reason}"),
        None => format!("linked in parts as CUDALD_LTO=thin asks: {parts} in all, {reused} reused"),
    };
    let fix = || "none is needed; unset CUDALD_LTO for nvcc's own result".to_owned();
    Some(Rewrite::new("device-link", summary, evidence.clone(), LastingFix { cmake: fix(), bazel: fix(), make: fix() }))
}
