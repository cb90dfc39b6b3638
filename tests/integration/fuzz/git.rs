//! What git stores and prints, which a repository's author or a command can shape.

use std::path::Path;

use bstr::ByteSlice;
use counterfoil::git::{Config, Index, ObjectFormat};
use counterfoil::parsers;

use super::samples::printed_by;
use super::{fuzz, fuzz_text};

/// Each entry is found by its path, and a path finds no other entry.
pub fn git_index() {
    let indexes = printed_by(
        "git init -q; id=$(git hash-object -w /dev/null)
        for path in a b/c b/d/e b/d/f g; do git update-index --add --cacheinfo 100644,$id,$path; done
        cat .git/index; git write-tree >/dev/null; git update-index --skip-worktree a; cat .git/index
        git update-index --index-version 4; cat .git/index",
    );
    let indexes: Vec<_> = indexes.split_str("DIRC").skip(1).map(|rest| [b"DIRC", rest].concat()).collect();
    fuzz(&indexes, 1, |bytes| {
        let Some(index) = Index::parse(bytes.to_vec(), ObjectFormat::Sha1, (1, 0)) else { return false };
        for entry in index.entries() {
            assert!(entry.id().is_some() && entry.stat().is_none_or(|stat| stat.changed.0 == 0));
            let (folder, name) = entry.path().split_at(entry.path().rfind_byte(b'/').map_or(0, |at| at + 1));
            assert_eq!(index.below(folder).get(name).map(|found| found.path()), Some(entry.path()));
        }
        true
    });
}

/// Commands get no section that may hold a login, and no value starts a line of its own.
pub fn git_config() {
    let listing = printed_by(
        r#"export GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=user
        git config --global remote.a.b.url https://me:word@a.test/r; git config --global core.hooksPath '~/a'
        git config --global http.https://a.test/.extraHeader 'a: b'; git config --global credential.helper store
        git config --global include.path ../more; git config --global 'branch.a"\.description' $'a\n[http]\\"'
        git config -z --list --show-scope --show-origin"#,
    );
    fuzz(&[listing.replace("global", "local"), listing], 1, |listing| {
        let (config, home) = (Config::of_listing(listing, Path::new("/a")), Some(Path::new("/home")));
        let text = config.for_home(Path::new("/ignore"));
        let lines: Vec<_> = text.lines().collect();
        for setting in lines.chunks(2) {
            assert!(setting[0].starts_with(b"[") && setting[1].starts_with(b"\t") && setting[1].ends_with(b"\""));
            assert!(["[http", "[credential", "[include"].iter().all(|start| !setting[0].starts_with_str(start)));
        }
        assert!(config.files(home).iter().all(|file| file.is_absolute()));
        config.path("core.hookspath", Path::new("/a"), home).is_some() | !config.is_shareable()
    });
}

/// A comment sits only on a line that the diff shows, at or after the start of its hunk.
pub fn diffs() {
    let diff = printed_by(
        r#"git init -q; seq 20 | tee 'a b' 'é"' >gone; git add .; rm gone
        (echo '++ b/x'; seq 18; printf '@@ -1 +1 @@') >'a b'; seq 2 21 >'é"'; git diff"#,
    );
    fuzz_text(&[diff], 1, |text| {
        let diff = parsers::diff_of_git(text);
        for (number, line) in diff.values().flat_map(|file| &file.lines) {
            let sign = if line.old_number.is_some() { ' ' } else { '+' };
            assert!(line.hunk <= *number && text.contains(&format!("\n{sign}{}", line.text)));
        }
        !diff.is_empty()
    });
}
