use std::os::unix::fs::MetadataExt;

use super::*;

/// Any change to a file's content or metadata moves its change time.
fn changed_at(path: &Path) -> (i64, i64) {
    let metadata = fs::metadata(path).unwrap();
    (metadata.ctime(), metadata.ctime_nsec())
}

async fn cannot_change(sandbox: &Sandbox, file: &Path) {
    let before = changed_at(file);
    for attempt in [
        "echo x >> $f",
        "echo x > $f.new",
        "rm -f $f",
        "mv $f $TMPDIR/moved",
        "chmod 777 $f",
        "chown $(id -u) $f",
        "touch -c -d 2001-01-01 $f",
        "ln $f $TMPDIR/hard",
        "ln -sf $f $TMPDIR/soft; chmod 777 $TMPDIR/soft",
        "chmod 777 /proc/self/fd/5 5<$f",
    ] {
        is_refused(sandbox, &format!("f={}; {attempt}", file.display())).await;
    }
    assert_eq!(changed_at(file), before);
}

#[tokio::test]
async fn a_read_only_workspace_is_readable_and_cannot_be_changed() {
    let scratch = Scratch::new();
    for sandbox in scratch.on_each_abi(|confinement| confinement.extra_write = vec![scratch.path("")]) {
        assert_eq!(succeeds(&sandbox, "cat file").await, "original");
        cannot_change(&sandbox, &scratch.path("workspace/file")).await;
        succeeds(&sandbox, "echo x > ~/new").await;
    }
}

#[tokio::test]
async fn a_writable_workspace_opens_nothing_around_it() {
    let scratch = Scratch::new();
    for sandbox in scratch.on_each_abi(|confinement| confinement.workspace_writable = true) {
        succeeds(&sandbox, "echo x > new && chmod +x new && rm new").await;
        cannot_change(&sandbox, &scratch.path("home/file")).await;
        is_refused(&sandbox, "cat ~/file").await;
        is_refused(&sandbox, "echo x > $TMPDIR/../beside").await;
    }
}

#[tokio::test]
async fn ordinary_work_succeeds_in_the_temporary_folder() {
    let work = "set -e; cp -p file $TMPDIR; cd $TMPDIR; mkdir a b; touch a/f; chmod 751 a/f; ln -s nowhere a/link
        touch -d @1000 a/f; touch -h -d @2000 a/link; chown -h $(id -u) a/link; tar cf - a | tar xpf - -C b
        git init -q repo; cat <(echo x) >/dev/null; echo x >/dev/stderr; stat -c '%a %Y' b/a/f b/a/link";
    let scratch = Scratch::new();
    for sandbox in scratch.on_each_abi(|_| ()) {
        assert_eq!(succeeds(&sandbox, work).await, "x\n751 1000\n777 2000\n");
    }
}

#[tokio::test]
async fn hidden_paths_are_cut_out_of_granted_trees_even_if_made_later() {
    let scratch = Scratch::new();
    scratch.write("home/.cargo/config.toml");
    scratch.write("home/.cargo/credentials.toml");
    scratch.write("cache/keys/key");
    scratch.write("cache/other/file");
    std::os::unix::fs::symlink("keys", scratch.path("cache/alias")).unwrap();
    let sandboxes = scratch.on_each_abi(|confinement| {
        confinement.extra_write = vec![scratch.path("cache")];
        confinement.hidden = vec![scratch.path("cache/alias"), "out/bundle".into()];
    });
    scratch.write("workspace/out/bundle/file");
    scratch.write("workspace/later");
    for sandbox in sandboxes {
        succeeds(&sandbox, "ls . && cat file later ~/.cargo/config.toml && touch ../cache/other/new").await;
        for hidden in ["out/bundle/file", "../cache/keys/key", "../cache/alias/key", "~/.cargo/credentials.toml"] {
            is_refused(&sandbox, &format!("cat {hidden}")).await;
        }
        cannot_change(&sandbox, &scratch.path("cache/keys/key")).await;
    }
}

#[tokio::test]
async fn the_temporary_folder_goes_even_when_locked() {
    let scratch = Scratch::new();
    let sandbox = Sandbox::start(scratch.confinement()).await.unwrap();
    succeeds(&sandbox, "cd $TMPDIR && mkdir -p a/b && touch a/b/f && ln -s ~ a/home && chmod 000 a/b a .").await;
    drop(sandbox);
    assert_eq!(fs::read_dir(scratch.path("tmp")).unwrap().count(), 0);
    assert!(scratch.path("home/file").exists());
}

#[tokio::test]
async fn a_granted_path_that_comes_to_lead_elsewhere_grants_nothing() {
    let scratch = Scratch::new();
    ["granted/way/home/file", "granted/kept"].iter().for_each(|name| scratch.write(name));
    let extra_read = ["granted/way/home", "granted/kept"].map(|name| scratch.path(name)).into();
    let sandbox = Sandbox::start(Confinement { extra_read, ..scratch.confinement() }).await.unwrap();
    succeeds(&sandbox, "cat ../granted/way/home/file").await;
    fs::rename(scratch.path("granted/way"), scratch.path("granted/moved")).unwrap();
    std::os::unix::fs::symlink("..", scratch.path("granted/way")).unwrap();
    // Enough commands for the ruleset to be made anew.
    for _ in 0..20 {
        is_refused(&sandbox, "cat ../granted/kept && cat ../home/file").await;
    }
    succeeds(&sandbox, "cat ../granted/kept").await;
}
