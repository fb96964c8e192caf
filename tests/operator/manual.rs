//! Follows `docs/first-steps.md`, and then `docs/forecasts.md`, as a reader would.

use std::process::Command;

use allot_harness::*;
use regex::Regex;

const PAGES: [&str; 2] =
    [include_str!("../../docs/first-steps.md"), include_str!("../../docs/forecasts.md")];
const ADDRESS: &str = "127.0.0.1:9081";

/// Without what depends on the clock: dates, any time that is finer than hours, and the numbers
/// of pods, which the simulator gives out in the order in which things happen.
fn timeless(text: &str) -> String {
    let clocked = r"\d{4}-?\d\d-?\d\d[T ][\d:.]+Z?|\b\d+[ms]\b|\d{5,}|\bpod-\d+";
    let clocked = Regex::new(clocked).unwrap();
    clocked.replace_all(text, "_").split_whitespace().collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn the_commands_of_the_first_pages_print_what_they_show() {
    let (folder, mut address) = (tempfile::tempdir().unwrap(), String::new());
    let blocks = Regex::new(r"(?s)(?:as `([\w.]+)`:\n\n```yaml|```console)\n(.*?)```").unwrap();
    let (mut background, mut checked) = (Vec::new(), 0);
    for block in PAGES.iter().flat_map(|page| blocks.captures_iter(page)) {
        if let Some(file) = block.get(1) {
            std::fs::write(folder.path().join(file.as_str()), &block[2]).unwrap();
            continue;
        }
        for step in block[2].split("$ allot ").skip(1) {
            let (line, shown) = step.split_once('\n').unwrap();
            let command = || {
                let mut command = Command::new(binary());
                command.env_clear().current_dir(&folder).env("ALLOT_SERVER", &address);
                command.env("ALLOT_LISTEN", "127.0.0.1:0").env("ALLOT_HTTP", "127.0.0.1:0");
                command.args(line.trim_end_matches(" &").replace(ADDRESS, &address).split(' '));
                command
            };
            if line.ends_with('&') {
                let process = Process::spawn(&mut command());
                if line.starts_with("serve") {
                    let said = process.log.containing("listening").await;
                    address =
                        said.split(['=', ' ']).find(|it| it.starts_with("127.")).unwrap().into();
                }
                background.push(process);
                continue;
            }
            let prints_it = async || {
                let output = command().output().unwrap();
                let printed = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
                println!("{line}\n{printed}");
                match timeless(shown).strip_suffix('…') {
                    Some(start) => timeless(&printed).starts_with(start),
                    None => timeless(&printed) == timeless(shown),
                }
            };
            until(&format!("`allot {line}` prints what the page shows"), prints_it).await;
            checked += 1;
        }
    }
    assert_eq!(checked, 9);
}
