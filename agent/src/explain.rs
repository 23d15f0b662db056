//! `gpuward-agent explain`: says what the GPU errors in a log mean, with no server and no root.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::builder::BoolishValueParser;
use gpuward_diagnosis::explain::{Explainer, Explanation};
use gpuward_protocol::Finding;

const READ_BYTES: usize = 128 << 10;
const HEAD_BYTES: usize = 8;

#[derive(clap::Args)]
pub struct Options {
    /// The log or error text. With none, or with -, standard input is read
    file: Option<PathBuf>,

    /// Print the findings as JSON
    #[arg(long, env = "GPUWARD_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let explanation = match options.file.filter(|path| path != Path::new("-")) {
        Some(path) => File::open(&path)
            .map_err(anyhow::Error::from)
            .and_then(read)
            .with_context(|| format!("cannot read {}", path.display()))?,
        None => {
            if io::stdin().is_terminal() {
                eprintln!("Paste the log or the error, then press Ctrl-D.");
            }
            read(io::stdin().lock()).context("cannot read standard input")?
        }
    };
    let text = if options.json { serde_json::to_string_pretty(&explanation)? } else { render(&explanation) };
    match writeln!(io::stdout(), "{text}") {
        // The reader, such as `head`, has seen enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the findings"),
    }
}

fn read(mut input: impl Read) -> anyhow::Result<Explanation> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    if let Some(program) = gpuward_diagnosis::explain::decompressor(&head) {
        bail!("it is compressed; try `{program} FILE | gpuward-agent explain`");
    }
    let mut explainer = Explainer::default();
    explainer.feed(&head);
    // A terminal that has already given its end of input would wait for another.
    if head.len() == HEAD_BYTES {
        io::copy(&mut BufReader::with_capacity(READ_BYTES, input), &mut explainer)?;
    }
    Ok(explainer.finish())
}

/// Such as `xid 79 at 0000:3b:00 (hardware)`.
pub(crate) fn heading(finding: &Finding) -> String {
    let code = finding.code.map(|code| format!(" {code}")).unwrap_or_default();
    let place = finding.pci.map(|pci| format!(" at {pci}")).unwrap_or_default();
    format!("{}{code}{place} ({})", finding.kind, finding.class)
}

fn render(explanation: &Explanation) -> String {
    let mut paragraphs = Vec::new();
    for finding in &explanation.findings {
        let mut lines = vec![heading(finding), finding.summary.clone()];
        lines.extend(finding.evidence.iter().map(|line| format!("> {line}")));
        lines.extend([finding.not_checked.clone(), finding.advice.clone()]);
        paragraphs.push(lines.join("\n  "));
    }
    if explanation.truncated {
        paragraphs.push("The text names more faulty devices than can be listed.".to_owned());
    }
    if paragraphs.is_empty() {
        return "No known GPU error was found in this text.".to_owned();
    }
    paragraphs.join("\n\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const LOG: &[u8] = b"NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.";

    #[test]
    fn json_has_the_promised_fields() {
        let mut output = serde_json::to_value(read(LOG).unwrap()).unwrap();
        assert!(output["findings"][0]["advice"].take().as_str().unwrap().starts_with("Reboot the host."));
        assert!(output["findings"][0]["not_checked"].take().as_str().unwrap().contains("were not checked"));
        let finding = json!({
            "kind": "xid", "code": 79, "pci": "0000:3b:00", "class": "hardware", "advice": null,
            "summary": "The GPU at 0000:3b:00 fell off the PCIe bus (Xid 79).",
            "evidence": [str::from_utf8(LOG).unwrap()], "not_checked": null,
        });
        assert_eq!(output, json!({ "findings": [finding] }));
    }

    #[test]
    fn text_says_what_was_found_or_that_nothing_was() {
        let text = render(&read(LOG).unwrap());
        assert!(text.starts_with("xid 79 at 0000:3b:00 (hardware)\n  The GPU"));
        assert!(
            text.contains(
                "\n  > NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n  Only the text"
            )
        );
        assert_eq!(render(&read(io::empty()).unwrap()), "No known GPU error was found in this text.");
    }

    #[test]
    fn a_compressed_log_is_not_passed_as_healthy() {
        let error = read(b"\x1f\x8b\x08\0\0\0\0\0\0\x03".as_slice()).unwrap_err();
        assert!(error.to_string().contains("zcat FILE"));
    }
}
