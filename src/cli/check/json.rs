//! The results of `check`, for programs. `docs/check.md` lists the fields.

use super::Counts;
use crate::base::text::unicode;
use crate::base::{Arch, Diagnostic};
use crate::check::{Checked, Gpu, Need, Runs, Summary, Verdict};
use serde_json::{Value, json};
use std::path::Path;

/// With `counts`, the document has a summary.
pub(super) fn document(records: Vec<Value>, summary: &Summary, counts: Option<&Counts>) -> String {
    let mut document = json!({ "version": 1, "complete": summary.is_complete, "files": records });
    if let Some(counts) = counts {
        let code = summary.bytes_by_code.iter().map(|(name, bytes)| json!({ "architecture": name, "bytes": bytes }));
        let current = summary.current.iter().map(|(name, row)| {
            let mut record = gpu(row);
            record["name"] = json!(name);
            record
        });
        document["summary"] = json!({
            "sound": counts.sound, "fault": counts.faulty, "unreadable": counts.unreadable,
            "passed_over": counts.passed_over, "excluded": counts.excluded,
            "complete": summary.is_complete,
            "serves": summary.compiled_for.iter().map(gpu).collect::<Value>(),
            "gpus": current.collect::<Value>(),
            "code": code.collect::<Value>(),
            "runs": worst(&summary.verdicts),
            "runs_on": each(&summary.verdicts),
            "minimum_driver": summary.driver.map(driver),
            "minimum_glibc": summary.glibc.map(|(release, _)| release.to_string()),
        });
    }
    format!("{document:#}\n")
}

fn answer(arch: Arch, runs: Runs) -> Value {
    json!({ "architecture": arch.to_string(), "answer": runs.name() })
}

fn gpu(gpu: &Gpu) -> Value {
    let mut record = answer(gpu.arch, gpu.runs);
    record["lacking"] = gpu.lacking.iter().map(unicode).collect();
    record
}

fn worst(verdicts: &[Verdict]) -> Option<Value> {
    verdicts.iter().rev().max_by_key(|verdict| verdict.runs).map(|verdict| answer(verdict.arch, verdict.runs))
}

fn each(verdicts: &[Verdict]) -> Value {
    let record = |verdict: &Verdict| {
        let mut record = answer(verdict.arch, verdict.runs);
        record["minimum_driver"] = json!(verdict.driver.as_ref().map(driver));
        record
    };
    verdicts.iter().map(record).collect()
}

fn driver(need: &Need) -> Value {
    json!({ "driver": need.driver(), "cuda": need.cuda.to_string(), "reason": need.reason })
}

pub(super) fn record(name: &Path, result: &anyhow::Result<Checked>) -> Value {
    let file = match result {
        Ok(file) => file,
        Err(error) => return json!({ "file": unicode(name), "status": "unreadable", "error": format!("{error:#}") }),
    };
    let code = file.code.iter().map(|row| {
        json!({
            "architecture": row.name, "relocatable": row.relocatable,
            "images": row.images, "kernels": row.kernels, "bytes": row.bytes,
        })
    });
    let findings = file.findings.iter().map(|finding| {
        let Diagnostic { message, details, help, .. } = &finding.diagnostic;
        json!({ "kind": finding.kind, "fault": finding.is_fault(), "message": message, "details": details, "help": help })
    });
    json!({
        "file": unicode(name),
        "status": if file.faults() > 0 { "fault" } else { "sound" },
        "complete": file.is_complete(),
        "code": code.collect::<Value>(),
        "runs": worst(&file.verdicts),
        "runs_on": each(&file.verdicts),
        "minimum_driver": file.driver.as_ref().map(driver),
        "minimum_glibc": file.glibc.map(|release| release.to_string()),
        "findings": findings.collect::<Value>(),
    })
}
