//! The byte formats of headers and of whole calls. Both are stored, so neither may change.

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue};
use wakeline_sqlite::Fallible;

use super::record::{Record, Stage};
use crate::call::Message;

/// Writes a line for each name and for each value. Neither can hold a line break.
pub(super) fn encode_headers(headers: &HeaderMap) -> Vec<u8> {
    headers
        .iter()
        .flat_map(|(name, value)| [name.as_str().as_bytes(), b"\n", value.as_bytes(), b"\n"])
        .collect::<Vec<&[u8]>>()
        .concat()
}

pub(super) fn decode_headers(bytes: &[u8]) -> Fallible<HeaderMap> {
    let lines: Vec<_> = bytes.split(|byte| *byte == b'\n').collect();
    let pairs = lines.as_chunks().0.iter();
    pairs
        .map(|[name, value]| Ok((HeaderName::from_bytes(name)?, HeaderValue::from_bytes(value)?)))
        .collect()
}

/// Writes four fields, each after its length, and then the body. The stage and the number of
/// failures are left out.
pub(super) fn encode_record(Record { message, called, callback, .. }: &Record) -> Bytes {
    let mut bytes = Vec::new();
    let callback = callback.as_ref().map(ToString::to_string).unwrap_or_default();
    for field in [
        called.as_bytes(),
        callback.as_bytes(),
        message.target.to_string().as_bytes(),
        &encode_headers(&message.headers),
    ] {
        bytes.put_u32(field.len() as u32);
        bytes.put_slice(field);
    }
    bytes.put_slice(&message.body);
    bytes.into()
}

/// Reads a record as a call that has not been attempted yet.
pub(super) fn decode_record(mut bytes: Bytes) -> Fallible<Record> {
    let called = take_field(&mut bytes)?;
    let callback = take_field(&mut bytes)?;
    let target = take_field(&mut bytes)?;
    let headers = take_field(&mut bytes)?;
    Ok(Record {
        stage: Stage::Call,
        message: Message {
            target: target[..].try_into()?,
            headers: decode_headers(&headers)?,
            body: bytes,
        },
        called: String::from_utf8(called.into())?,
        callback: if callback.is_empty() { None } else { Some(callback[..].try_into()?) },
        failures: 0,
    })
}

fn take_field(bytes: &mut Bytes) -> Fallible<Bytes> {
    let length = bytes.try_get_u32()? as usize;
    if length > bytes.len() {
        return Err("it is cut short".into());
    }
    Ok(bytes.split_to(length))
}
