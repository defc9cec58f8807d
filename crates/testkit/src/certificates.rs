//! Certificates of a private authority.

use std::net::IpAddr;
use std::path::Path;
use std::process::Command;

use crate::Outcome;

/// Writes `NAME.crt` and `NAME.key` for `hosts`, signed by `ca.crt`, which is made if it is not
/// there.
pub fn certify(dir: &Path, name: &str, hosts: &[&str]) {
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let typed = |host: &&str| {
        format!("{}:{host}", if host.parse::<IpAddr>().is_ok() { "IP" } else { "DNS" })
    };
    let hosts = Vec::from_iter(hosts.iter().map(typed)).join(",");
    let line = format!(
        "[ -e ca.crt ] || {new} -subj /CN=authority -keyout ca.key -out ca.crt -addext keyUsage=keyCertSign
         {new} -subj /CN={name} -CA ca.crt -CAkey ca.key -keyout {name}.key -out {name}.crt \
           -addext basicConstraints=CA:FALSE -addext 'subjectAltName={hosts}'"
    );
    Outcome::of(Command::new("sh").args(["-c", &line]).current_dir(dir).output().unwrap())
        .assert(0, "");
}
