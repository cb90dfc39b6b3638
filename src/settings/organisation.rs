//! Finds the organisation's policies and checks their signatures. A missing or faulty file stops the run.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::project_files::{ProjectFiles, SourceFile};
use crate::config::MAX_BYTES;
use crate::evidence::signing::PublicKey;
use crate::host::Host;
use crate::outcome::{Failure, unusable};
use crate::text;

pub const MACHINE_FOLDER: &str = "/etc/counterfoil";
const POLICY_VARIABLE: &str = "COUNTERFOIL_ORG_POLICY";
const KEY_VARIABLE: &str = "COUNTERFOIL_ORG_POLICY_KEY";

pub struct SignedPolicy {
    pub policy: SourceFile,
    /// The key that it was checked with.
    pub key: PublicKey,
    /// Its signature, and its key if that is a file.
    pub companions: Vec<PathBuf>,
}

pub fn signature_path(policy: &Path) -> PathBuf {
    policy.with_added_extension("minisig")
}

/// The machine's policy, then the environment's.
pub fn load(machine_folder: &Path, files: &ProjectFiles, host: &Host) -> Result<Vec<SignedPolicy>, Failure> {
    let mut found = Vec::new();
    let (policy, key) = (machine_folder.join("policy.toml"), machine_folder.join("policy.pub"));
    // A folder that cannot be searched, or a link that leads nowhere, may hide a policy.
    let absent = |path: &Path| path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    let dangling = machine_folder.is_symlink() && !machine_folder.exists();
    if dangling || !(absent(&policy) && absent(&key) && absent(&signature_path(&policy))) {
        let key = read("public key", &key, files, host)?;
        found.push(verified(&policy, &parse_key(&key.text, &key.name)?, Some(key.path), files, host)?);
    }
    match (host.variable(POLICY_VARIABLE), host.variable(KEY_VARIABLE)) {
        (None, None) => {}
        (Some(policy), Some(key)) => {
            let (key, key_path) = given_key(key.to_string_lossy().trim(), files)?;
            if policy.to_string_lossy().contains("://") {
                return Err(unusable(format!(
                    "{POLICY_VARIABLE} takes a path, not a URL; download the policy and its .minisig file first"
                )));
            }
            let policy = policy.to_str().map_or(Path::new(policy), |text| Path::new(text.trim()));
            found.push(verified(policy, &key, key_path, files, host)?);
        }
        _ => {
            return Err(unusable(format!(
                "only one of {POLICY_VARIABLE} and {KEY_VARIABLE} is set; set the first to the policy's path, and \
                 the second to its public key or that key's path"
            )));
        }
    }
    Ok(found)
}

/// The value could be a private key given by mistake, so no error quotes it.
fn given_key(value: &str, files: &ProjectFiles) -> Result<(PublicKey, Option<PathBuf>), Failure> {
    if let Some(key) = PublicKey::parse(value) {
        return Ok((key, None));
    }
    let file = files.read_named(Path::new(value), MAX_BYTES as u64).map_err(|error| {
        unusable(format!(
            "{KEY_VARIABLE} is neither a public key nor the path of a readable file ({error}); set it to the text \
             or the path of the signer's public key"
        ))
    })?;
    Ok((parse_key(&file.text, &file.name)?, Some(file.path)))
}

fn parse_key(text: &str, name: &str) -> Result<PublicKey, Failure> {
    PublicKey::parse(text).ok_or_else(|| {
        unusable(format!("{name} is not a public key; give the policy signer's, in minisign's form or PEM"))
    })
}

fn verified(
    path: &Path,
    key: &PublicKey,
    key_path: Option<PathBuf>,
    files: &ProjectFiles,
    host: &Host,
) -> Result<SignedPolicy, Failure> {
    let policy = read("policy", path, files, host)?;
    let signature = read("signature", &signature_path(path), files, host)?;
    key.verify(policy.text.as_bytes(), &text::clean(&signature.text)).map_err(|error| {
        unusable(format!(
            "the organisation's policy {} cannot be trusted: {error}. Restore the signed file byte for byte, line \
             ends included, or have its owner run `counterfoil policy sign` again",
            policy.name
        ))
    })?;
    Ok(SignedPolicy { policy, key: key.clone(), companions: key_path.into_iter().chain([signature.path]).collect() })
}

fn read(what: &str, path: &Path, files: &ProjectFiles, host: &Host) -> Result<SourceFile, Failure> {
    // Opening a pipe would wait for ever.
    let special = host.current_dir.join(path).metadata().is_ok_and(|file| !file.is_file() && !file.is_dir());
    let text = if special {
        Err(std::io::Error::other("it is not a regular file"))
    } else {
        files.read_named(path, MAX_BYTES as u64)
    };
    text.map_err(|error| {
        unusable(format!(
            "cannot read the organisation's {what} {}: {error}. A run needs the policy, its public key, and the \
             signature that `counterfoil policy sign` writes beside it",
            path.display()
        ))
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::evidence::signing::SigningKey;
    use crate::workspace::Workspace;

    #[test]
    fn the_machines_policy_needs_all_its_pieces_and_the_environment_only_adds_to_it() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path();
        let mut host = Host {
            current_dir: root.into(),
            data_dir: root.into(),
            config_dir: None,
            temp_dir: root.into(),
            environment: Default::default(),
        };
        let files = ProjectFiles::open(&Workspace::open(root, Vec::new()).unwrap(), None, &host).unwrap();
        let count = |host: &Host| load(root, &files, host).ok().map(|found| found.len());
        assert_eq!(count(&host), Some(0));

        let key = SigningKey::load(None, root).unwrap();
        let pieces = [
            ("policy.toml", "# rules".to_owned()),
            ("policy.pub", key.signer().public_key),
            ("policy.toml.minisig", key.sign(b"# rules", "a", "b")),
        ];
        for present in 1..8 {
            for (index, (name, text)) in pieces.iter().enumerate() {
                let _ = fs::remove_file(root.join(name));
                if present >> index & 1 == 1 {
                    fs::write(root.join(name), text).unwrap();
                }
            }
            assert_eq!(count(&host), (present == 7).then_some(1), "{present:03b}");
        }
        host.environment = [(POLICY_VARIABLE, "policy.toml"), (KEY_VARIABLE, "policy.pub")].into_iter().collect();
        assert_eq!(count(&host), Some(2));
        host.environment = Default::default();
        fs::write(root.join("policy.toml"), "# other rules").unwrap();
        assert_eq!(count(&host), None);
    }
}
