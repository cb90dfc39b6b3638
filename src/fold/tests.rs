use proptest::prelude::*;

use super::*;

fn plain(output: &str, chunk: usize) -> Vec<String> {
    let (mut lines, mut all) = (TerminalLines::default(), Vec::new());
    output.as_bytes().chunks(chunk).for_each(|chunk| lines.push(chunk, &mut |line| all.push(line.to_owned())));
    all.extend(lines.finish());
    all
}

fn fold(lines: &[String], room: usize) -> String {
    let mut shortener = Shortener::new(room);
    lines.iter().for_each(|line| shortener.push(line));
    shortener.finish()
}

fn word(number: usize) -> String {
    number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'a')).collect()
}

#[test]
fn escapes_and_overwritten_progress_go() {
    let output = "\x1b[31mré\x1b[0md\tx\r\n\x1b]0;title\n1%\r50%\rdone\r\x1b[K\nlast";
    assert_eq!(plain(output, 1).concat(), "réd\tx\n\ndone\nlast");
}

#[test]
fn binary_data_is_named_and_text_in_other_encodings_stays() {
    let shown = |bytes: &[u8]| {
        let mut lines = TerminalLines::default();
        lines.push(bytes, &mut |_| {});
        lines.finish().unwrap()
    };
    let mut random = fastrand::Rng::with_seed(1);
    let noise = Vec::from_iter((0..200).map(|_| random.u8(..)).filter(|byte| !b"\r\n".contains(byte)));
    assert_eq!(shown(&noise), "[binary data]");
    for text in [&b"\x1b[31mcaf\xe9 \xe9t\xe9\x1b[0m"[..], b"\xff\xfec\0a\0f\0", b"\x01\x02caf\xe9, a record's fields"]
    {
        assert!(shown(text).contains("caf"), "{text:?}");
    }
}

#[test]
fn source_code_gets_the_whole_room() {
    let source =
        [include_str!("render.rs"), include_str!("shape.rs"), include_str!("../text/cut.rs"), include_str!("mod.rs")];
    assert!(fold(&plain(&source.concat(), 99), 12_000).len() > 11_500);
}

#[test]
fn the_cause_in_a_long_report_that_repeats_is_shown() {
    for cause_at in [0, 70, 140] {
        let mut report: Vec<_> =
            (0..140).map(|n| format!("    {} = open({}, {})\n", word(n), word(n * 3), word(n * 7))).collect();
        report.insert(cause_at, "the door is shut\n".to_owned());
        let mut lines = vec!["collecting\n".to_owned(); 100];
        (0..60).for_each(|_| lines.extend_from_slice(&report));
        lines.extend(vec!["done\n".to_owned(); 200]);
        let text = fold(&lines, 30_000);
        assert!(text.contains(": the door is shut [60 alike]\n"), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded::config() })]

    #[test]
    fn any_output_gives_one_text_within_the_limit(
        output in "([a-c1é𝄞 .\r\x1b\\[]{0,60}\n){60,200}x?", chunk in 1..99usize, room in 60..1500usize,
    ) {
        let text = fold(&plain(&output, chunk), room);
        prop_assert_eq!(&text, &fold(&plain(&output, output.len()), room));
        prop_assert!(text.chars().count() <= room);
    }

    #[test]
    fn one_odd_line_survives_and_the_rest_is_counted(at in 100..2900usize, odd in "[k-zа-я]{3,9}( [k-z]{3,9}){0,5}", style in 0..4usize) {
        let line = |n: usize| match style {
            0 => format!("test suite::case_{n} ... ok\n"),
            1 => format!("   Compiling {} v1.{n}.0\n", word(n)),
            2 => format!("{} /src/{n}.c\n", ["begin", "step one of", "end"][n % 3]),
            _ => format!("  ✓ {} {} {} ({n} ms)\n", word(n), word(n * 7), word(n % 9)),
        };
        let mut lines: Vec<String> = (0..3000).map(line).collect();
        lines[at] = format!("{odd}\n");
        let text = fold(&lines, 30_000);
        prop_assert!(text.len() < 5500 && text.contains(&format!("\n{}: {odd}\n", at + 1)), "{text}");
        let stands_for = |line: &str| line.strip_prefix('[').map_or(1, |note| note.split(' ').next().unwrap().parse().unwrap());
        prop_assert_eq!(text.lines().map(stands_for).sum::<usize>(), 3000);
    }
}
