//! Audits and their summary, for programs. `docs/check.md` lists the fields.

use super::Counts;
use crate::base::text::unicode;
use crate::base::{Arch, Diagnostic};
use crate::check::{Audit, Runs, Summary};
use serde_json::{Value, json};
use std::path::Path;

pub(super) fn document(records: Vec<Value>, summary: Option<&Summary>, counts: &Counts) -> String {
    let mut document = json!({ "version": 1, "files": records });
    if let Some(summary) = summary {
        let gpus = summary.gpus.iter().map(|gpu| {
            let mut record = answer(gpu.arch, gpu.runs);
            record["lacking"] = gpu.lacking.iter().map(unicode).collect();
            record
        });
        let code = summary.bytes_by_code.iter().map(|(name, bytes)| json!({ "architecture": name, "bytes": bytes }));
        document["summary"] = json!({
            "sound": counts.sound, "fault": counts.faulty,
            "unreadable": counts.unreadable, "passed_over": counts.passed_over,
            "serves": gpus.collect::<Value>(),
            "code": code.collect::<Value>(),
            "runs": summary.verdict.map(|(arch, runs)| answer(arch, runs)),
        });
    }
    format!("{document:#}\n")
}

fn answer(arch: Arch, runs: Runs) -> Value {
    json!({ "architecture": arch.to_string(), "answer": runs.name() })
}

pub(super) fn record(file: &Path, result: &anyhow::Result<Audit>) -> Value {
    let audit = match result {
        Ok(audit) => audit,
        Err(error) => return json!({ "file": unicode(file), "status": "unreadable", "error": format!("{error:#}") }),
    };
    let code = audit.code.iter().map(|row| {
        json!({
            "architecture": row.name, "relocatable": row.relocatable,
            "images": row.images, "kernels": row.kernels, "bytes": row.bytes,
        })
    });
    let findings = audit.findings.iter().map(|finding| {
        let Diagnostic { message, details, help, .. } = &finding.diagnostic;
        json!({ "kind": finding.kind, "fault": finding.is_fault(), "message": message, "details": details, "help": help })
    });
    json!({
        "file": unicode(file),
        "status": if audit.faults() > 0 { "fault" } else { "sound" },
        "code": code.collect::<Value>(),
        "runs": audit.verdict.as_ref().map(|verdict| answer(verdict.arch, verdict.runs)),
        "findings": findings.collect::<Value>(),
    })
}
