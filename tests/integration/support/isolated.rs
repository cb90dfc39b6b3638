//! Gives a test a network with loopback alone and names of its own, so that it can reach nothing but its own listeners.

use std::fs;
use std::process::Command;

use super::Run;

const ISOLATED: &str = "IN_ITS_OWN_NETWORK";
/// Without the second mount, a name that is not in the file would be sent to the machine's name server.
const PREPARE: &str = r#"PATH=$PATH:/usr/sbin:/sbin ip link set lo up
mount --bind "$1/hosts" /etc/hosts
mount --bind "$1/nsswitch.conf" /etc/nsswitch.conf
shift
exec "$@""#;

/// Runs the test of this full name again in new network and mount namespaces, and fails if that run does. There,
/// `/etc/hosts` holds `localhost` and `hosts_file`. Returns true in that inner run, and false once it has passed.
#[track_caller]
pub fn in_own_network(test_name: &str, hosts_file: &str) -> bool {
    if std::env::var_os(ISOLATED).is_some() {
        return true;
    }
    let etc = tempfile::tempdir().unwrap();
    fs::write(etc.path().join("hosts"), format!("127.0.0.1 localhost\n{hosts_file}\n")).unwrap();
    fs::write(etc.path().join("nsswitch.conf"), "passwd: files\ngroup: files\nhosts: files\n").unwrap();
    let mut again = Command::new("unshare");
    // Root stays the machine's root, so that it can still start a server as another user.
    again.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
    again.args(["--net", "--mount", "sh", "-ec", PREPARE, "sh"]).arg(etc.path());
    again.arg(std::env::current_exe().unwrap()).args(["--exact", test_name, "--include-ignored", "--nocapture"]);
    let run = Run::of(again.env(ISOLATED, "1"));
    assert!(run.code == 0 && run.stdout.contains("ok. 1 passed"), "{test_name}:\n{}\n{}", run.stdout, run.stderr);
    false
}
