//! Envoy sends a password file to Redis byte for byte, and most editors end a file with a line break.

use anyhow::{Result, ensure};

/// A file that cannot be read passes: it may exist only where Envoy runs.
pub fn check_file(path: &str) -> Result<()> {
    let is_file = std::fs::metadata(path).is_ok_and(|metadata| metadata.is_file());
    let Some(password) = is_file.then(|| crate::yaml::read(path.as_ref()).ok()).flatten() else {
        return Ok(());
    };
    ensure!(
        !password.ends_with(b"\n") && !password.starts_with("\u{feff}".as_bytes()),
        "the file has a final line break or a byte order mark, which Envoy would send as part of the password; \
         write it with `printf %s`"
    );
    Ok(())
}
