//! Inline comments, and the lines that they land on.

use serde_json::json;

use super::markdown::suggestions;
use super::project::{FILE, Project, finding, suggestion};
use super::scripted::{SCRIPTED, Scripted};
use super::site::{Kind, Site};

/// The lines that applying a comment's suggestion would replace, and what it would put there.
fn offered(forge: &Scripted) -> Vec<([u64; 2], String)> {
    let mut offers = Vec::new();
    for comment in forge.inline() {
        for (tag, content) in suggestions(&comment.body) {
            let [first, last] = comment.lines;
            let reach = tag.strip_prefix("suggestion:-").and_then(|reach| reach.split_once('+'));
            assert!(forge.kind() == Kind::GitLab || tag == "suggestion");
            let [above, below]: [u64; 2] =
                reach.map_or([0, 0], |reach| <[_; 2]>::from(reach).map(|lines| lines.parse().unwrap()));
            offers.push(([first - above, last + below], content));
        }
    }
    offers.sort();
    offers
}

#[test]
fn a_suggestion_replaces_just_the_lines_that_the_finding_names() {
    for kind in SCRIPTED {
        let forge = Scripted::new(kind);
        let project = Project::new(&forge);
        let verbatim = "\t/* `a` */\n\n@decorator # fixes #1 <b>\n";
        project.review(&[
            suggestion([9, 9], "On an unchanged line.", "ninth()"),
            suggestion([11, 13], "Join them.", "joined()"),
            suggestion([14, 14], "Document it.", verbatim),
            suggestion([16, 30], "Across two hunks.", "everything()"),
            suggestion([36, 38], "Past the hunk.", "tail()"),
        ]);
        project.publish("review", &[]);
        let offers = offered(&forge);
        let within = [([9, 9], "ninth()\n"), ([11, 13], "joined()\n"), ([14, 14], verbatim)];
        assert_eq!(offers[..3], within.map(|(lines, text)| (lines, text.to_owned())), "on {kind:?}");
        assert!(offers[3..].iter().all(|(lines, _)| [[16, 30], [36, 38]].contains(lines)), "{offers:?}");
        let all = format!("{:?}", forge.state().comments);
        assert!(all.contains("Across two hunks.") && all.contains("Past the hunk."));
    }
}

#[test]
fn renamed_new_and_oddly_named_files_get_their_comments_on_any_page() {
    for kind in SCRIPTED {
        let forge = Scripted::new(kind);
        let mut project = Project::new(&forge);
        project.push(
            r"mkdir many; for n in $(seq 105); do echo $n >many/$n; done; printf '\0\1' >picture.png
            git mv src/old.py src/new.py; echo 'last()' >>src/new.py; printf 'one\r\n++ b/two\r\nthree' >'src/é [x] #1.py'",
        );
        let places = [("src/new.py", 20), ("src/new.py", 21), ("src/é [x] #1.py", 3)];
        project.review(
            &places.map(|(path, line)| json!({"path": path, "line": line, "severity": "low", "text": "Look."})),
        );
        project.publish("review", &[]);
        let mut landed: Vec<_> = forge.inline().into_iter().map(|comment| (comment.path, comment.lines[1])).collect();
        landed.sort();
        assert_eq!(landed, places.map(|(path, line)| (path.to_owned(), line)));
    }
}

#[test]
fn thirty_go_inline_with_the_gravest_first_and_a_retry_adds_none() {
    for kind in SCRIPTED {
        let forge = Scripted::new(kind);
        let mut project = Project::new(&forge);
        project.push("seq -f 'line_%g()' 35 >src/long.py");
        let one = |line| {
            let severity = if line == 35 { "high" } else { "low" };
            json!({"path": "src/long.py", "line": line, "severity": severity, "text": format!("Fault {line}.")})
        };
        project.review(&(1..=35).map(one).collect::<Vec<_>>());
        for _ in 0..2 {
            project.publish("review", &[]);
            assert_eq!(forge.inline().len(), 30);
        }
        assert!(forge.inline().iter().any(|comment| comment.lines[1] == 35));
        let all = format!("{:?}", forge.state().comments);
        assert!((1..=35).all(|line| all.contains(&format!("Fault {line}."))));
    }
}

#[test]
fn no_finding_is_lost_because_its_text_has_a_comment() {
    let forge = Scripted::new(Kind::GitHub);
    let mut project = Project::new(&forge);
    project.push(&format!("sed 's/added_.*/retry()/' {FILE} >same; mv same {FILE}"));
    project.review(&[finding(11, "It never ends."), finding(12, "It leaks."), finding(13, "It repeats.")]);
    project.publish("review", &[]);
    let before = forge.inline();
    assert_eq!(before.len(), 3);
    project.publish("review", &[]);
    assert_eq!(forge.inline(), before);

    // A later run finds something else on a line that has its comment.
    project.review(&[finding(11, "It never ends."), finding(13, "It skips the login.")]);
    project.publish("review", &[]);
    let summary = &forge.comments()[0].body;
    assert!(
        forge.inline() == before && summary.contains("It skips the login.") && !summary.contains("never"),
        "{summary}"
    );
}

#[test]
fn a_persons_copy_of_a_comment_does_not_silence_the_finding() {
    for kind in SCRIPTED {
        let forge = Scripted::new(kind);
        let project = Project::new(&forge);
        project.review(&[finding(11, "The sum overflows.")]);
        project.publish("review", &[]);
        forge.state().comments.iter_mut().for_each(|comment| comment.author = "person".into());
        project.publish("review", &[]);
        assert_eq!((forge.inline().len(), forge.comments().len()), (2, 2));
    }
}

/// GitHub checks out a merge by default, and so does GitLab for merged results.
#[test]
fn a_line_that_the_merge_has_moved_gets_no_comment_in_the_wrong_place() {
    for kind in SCRIPTED {
        let forge = Scripted::new(kind);
        let mut project = Project::new(&forge);
        project.push("echo 'new()' >src/new.py");
        project.job.sh(&format!(
            "git checkout -q main; {{ echo 'first()'; echo 'second()'; cat {FILE}; }} >moved; mv moved {FILE}
            git commit -qam top; git push -q origin main; git checkout -q --detach; git merge -q --no-edit feature"
        ));
        project.start_request_pipeline();
        let unmoved = json!({"path": "src/new.py", "line": 1, "severity": "low", "text": "The same in both."});
        project.review(&[suggestion([13, 13], "The head has this on line 11.", "mended()"), unmoved]);
        project.publish("review", &[]);
        assert_eq!(forge.inline().iter().map(|comment| &comment.path).collect::<Vec<_>>(), ["src/new.py"]);
        assert!(forge.comments()[0].body.contains("The head has this on line 11."));
    }
}
