//! The manual's links.

use crate::harness::{Bench, Test, project_dir, tests};
use std::fs;

pub fn tests() -> Vec<Test> {
    tests![links_of_the_manual_lead_somewhere]
}

/// The anchor that GitHub and its kin give to a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|letter| letter.is_alphanumeric() || " -_".contains(*letter));
    kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
}

fn links_of_the_manual_lead_somewhere(t: &Bench) {
    let mut broken = Vec::new();
    for name in t.ok("cd $PROJECT; ls *.md docs/*.md docs/*/*.md").stdout.lines() {
        let page = project_dir().join(name);
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_section = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == section);
            if !target.exists() || !section.is_empty() && !fs::read_to_string(target).is_ok_and(has_section) {
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
