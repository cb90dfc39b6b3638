//! Command lines. They are only parsed here.

use counterfoil::policy::{CommandLine, Hit};

use super::fuzz_text;

/// None of these programs exists, and `mark` stands for the one that a policy denies.
pub const LINES: &[&str] = &[
    "tool a 'mark b' \"c; mark\" | other -x && tool \\; mark",
    "tool \"$(other 'a) mark')\" `other mark` # ; mark\nother",
    "tool <<'END'\n$(mark)\nmark\nEND\nother mark",
    "tool <<-END | other\n\t\\$(mark) $A\n\tmark\n\tEND\n",
    "A=mark B='$(mark)' tool \"${A:-mark}\" ${B#mark} $'\\' mark' <<< mark",
    "if tool mark; then other mark; else { tool; (other mark); }; fi",
    "for a in mark b; do tool \"$a\"; done; case mark in mark) tool;; *) other mark;; esac",
    "command tool mark; eval 'tool mark'; time tool mark; ! exec other mark",
    "[[ mark == m* && -n 'a[$(mark)]' ]] || tool $((1 + 2)) <(other mark) 2>&1",
    "echo mark \\\n mark; printf %s 'a[$(mark)]'; export A='`mark`'; test -n mark",
    "tool; mark",
];

pub fn command_lines() {
    let lines = [
        "env -i -u A B=1 -- nice -n 5 timeout -k 1 5s xargs -0 -I {} tool {}",
        "sudo -u root bash -ec 'find . -name \"*.rs\" -exec sh -c \"tool $1\" - {} \\;'",
        "env -S 'tool a' && nohup stdbuf -oL git -C dir -c a=b push; trap 'tool' EXIT",
    ];
    fuzz_text(&[&lines, LINES].concat(), 1, |line| {
        let parsed = CommandLine::parse(line);
        // A wider pattern catches all that a narrower one does.
        assert!(parsed.may_run("tool *") != Hit::No || parsed.may_run("tool a") != Hit::Yes);
        parsed.may_run("tool") == Hit::Yes
    });
}
