//! MySQL's ways of proving a password.

use num_bigint::BigUint;
use ring::digest::{self, Algorithm, SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA256};
use ring::rand::{self, SystemRandom};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;

pub(super) const NATIVE: &str = "mysql_native_password";
pub(super) const SHA2: &str = "caching_sha2_password";
/// With that plugin, whether the server has the password's hash at hand.
pub(super) const IS_KNOWN: &[u8] = &[3];
pub(super) const IS_UNKNOWN: &[u8] = &[4];
pub(super) const ASK_FOR_KEY: &[u8] = &[2];
/// In bytes. A larger key would keep a thread busy.
const MAX_MODULUS: usize = 1024;
const MAX_EXPONENT: usize = 8;

pub(super) fn prove(
    plugin: &str,
    password: &str,
    nonce: &[u8],
    is_secure: bool,
) -> Result<Vec<u8>, String> {
    let once = |algorithm| hash(algorithm, &[password.as_bytes()]);
    let twice = |algorithm| hash(algorithm, &[&once(algorithm)]);
    match plugin {
        _ if password.is_empty() => Ok(Vec::new()),
        NATIVE => Ok(xor(&once(&SHA1), &hash(&SHA1, &[nonce, &twice(&SHA1)]))),
        SHA2 => Ok(xor(&once(&SHA256), &hash(&SHA256, &[&twice(&SHA256), nonce]))),
        "mysql_clear_password" | "sha256_password" if is_secure => Ok(in_clear(password)),
        "mysql_clear_password" | "sha256_password" => {
            Err(format!("the account's {plugin} needs TLS"))
        }
        _ => Err(format!("the account's {plugin} is not supported")),
    }
}

pub(super) fn in_clear(password: &str) -> Vec<u8> {
    [password.as_bytes(), &[0]].concat()
}

/// By RSA with OAEP (RFC 8017), for a server that needs the whole password and has no TLS.
pub(super) fn encrypted(password: &str, nonce: &[u8], pem: &[u8]) -> Option<Vec<u8>> {
    let (modulus, exponent) = public_key(&SubjectPublicKeyInfoDer::from_pem_slice(pem).ok()?)?;
    let size = modulus.bits().div_ceil(8) as usize;
    let message = xor(&in_clear(password), nonce);
    let seed = rand::generate::<[u8; 20]>(&SystemRandom::new()).ok()?.expose();
    let zeros = vec![0; size.checked_sub(message.len() + 2 * seed.len() + 2)?];
    let block = [hash(&SHA1, &[]), zeros, vec![1], message].concat();
    let mask = |seed: &[u8], length| {
        let blocks = (0_u32..).flat_map(|counter| hash(&SHA1, &[seed, &counter.to_be_bytes()]));
        blocks.take(length).collect::<Vec<_>>()
    };
    let block = xor(&block, &mask(&seed, block.len()));
    let padded = [xor(&seed, &mask(&block, seed.len())), block].concat();
    let mut cipher = BigUint::from_bytes_be(&padded).modpow(&exponent, &modulus).to_bytes_le();
    cipher.resize(size, 0);
    cipher.reverse();
    Some(cipher)
}

/// The modulus and the exponent.
fn public_key(der: &[u8]) -> Option<(BigUint, BigUint)> {
    let (_algorithm, rest) = element(element(der)?.0)?;
    let bits = element(rest)?.0.get(1..)?;
    let (modulus, rest) = element(element(bits)?.0)?;
    let (exponent, _) = element(rest)?;
    let is_sane = modulus.len() <= MAX_MODULUS + 1 && exponent.len() <= MAX_EXPONENT;
    is_sane.then(|| (BigUint::from_bytes_be(modulus), BigUint::from_bytes_be(exponent)))
}

/// The contents of the first element in DER, and what follows it.
fn element(der: &[u8]) -> Option<(&[u8], &[u8])> {
    match der {
        [_, 0x82, high, low, rest @ ..] => {
            rest.split_at_checked(u16::from_be_bytes([*high, *low]).into())
        }
        [_, 0x81, length, rest @ ..] | [_, length @ ..=0x7f, rest @ ..] => {
            rest.split_at_checked((*length).into())
        }
        _ => None,
    }
}

fn hash(algorithm: &'static Algorithm, parts: &[&[u8]]) -> Vec<u8> {
    digest::digest(algorithm, &parts.concat()).as_ref().to_vec()
}

/// `mask` is repeated.
fn xor(bytes: &[u8], mask: &[u8]) -> Vec<u8> {
    bytes.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect()
}
