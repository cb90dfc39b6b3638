//! The targets that run in one process. Each calls `fuzz` once, with its samples and what must hold for any input.

targets! {
    wire: chat, responses, messages, error_bodies, recordings;
    model_text: text_calls, markup, findings;
    network: request_heads, tls_hellos, host_rules, otel_variables;
    shell: command_lines;
    output: folding, redaction, log_text;
    files: configuration, units, definitions, hook_files, hook_verdicts;
    git: git_index, git_config, diffs;
    logins: login_files, registry_files, registry_addresses;
    evidence: keys, signatures, timestamps, patch_literals, journals, ledger_entries, signers_files, zipped_bundles,
        keyless_bundles;
}

/// For a parser whose callers have already made text of the bytes.
pub fn fuzz_text<S: AsRef<[u8]>>(samples: &[S], cost: usize, mut check: impl FnMut(&str) -> bool + Send + 'static) {
    super::fuzz(samples, cost, move |bytes| check(&String::from_utf8_lossy(bytes)));
}
