//! The bytes of requests and responses. Integers are little-endian.

use std::time::Duration;

use crate::{Code, Status};

pub mod tag {
    pub const CONFIG: u32 = 1;
    pub const LOG_SEVERITY: u32 = 2;
    pub const JOB: u32 = 3;
    pub const CLUSTER: u32 = 4;
    pub const CANDIDATES: u32 = 5;
    pub const SCORES: u32 = 6;
    pub const REFUSAL: u32 = 7;
    pub const VERDICTS: u32 = 8;
    pub const HOOKS: u32 = 9;
    pub const STATUS: u32 = 10;
    pub const CHOSEN: u32 = 11;
    pub const ALLOW: u32 = 12;
    pub const REJECT: u32 = 13;
    pub const WAITED: u32 = 14;
    pub const SORT_KEY: u32 = 15;
}

/// The dispatcher is trusted: a malformed request panics.
pub struct Request<'a> {
    pub hook: u32,
    sections: Vec<(u32, &'a [u8])>,
}

impl<'a> Request<'a> {
    pub fn read(buffer: &'a [u8]) -> Self {
        let (hook, mut body, _) = split_record(buffer);
        let mut sections = Vec::new();
        while !body.is_empty() {
            let (tag, payload, rest) = split_record(body);
            sections.push((tag, payload));
            body = rest;
        }
        Request { hook, sections }
    }

    pub fn all(&self, tag: u32) -> impl Iterator<Item = &'a [u8]> {
        self.sections.iter().filter(move |each| each.0 == tag).map(|each| each.1)
    }

    pub fn one(&self, tag: u32) -> &'a [u8] {
        self.all(tag).last().unwrap_or_default()
    }

    pub fn u32s(&self, tag: u32) -> impl Iterator<Item = u32> {
        self.one(tag).chunks_exact(4).map(|bytes| split_u32(bytes).0)
    }

    pub fn i64s(&self, tag: u32) -> impl Iterator<Item = i64> {
        let numbers = self.one(tag).chunks_exact(8);
        numbers.map(|bytes| i64::from_le_bytes(bytes.try_into().unwrap()))
    }

    pub fn verdicts(&self) -> impl Iterator<Item = Status> {
        let mut table = vec![Status::success()];
        table.extend(self.all(tag::REFUSAL).map(read_status));
        self.u32s(tag::VERDICTS).map(move |number| table[number as usize].clone())
    }
}

#[derive(Default)]
pub struct Response(Vec<u8>);

impl Response {
    pub fn section(&mut self, tag: u32, payload: &[u8]) {
        self.0.extend(tag.to_le_bytes());
        self.0.extend((payload.len() as u32).to_le_bytes());
        self.0.extend(payload);
    }

    pub fn u32s(&mut self, tag: u32, values: impl IntoIterator<Item = u32>) {
        let bytes: Vec<_> = values.into_iter().map(u32::to_le_bytes).collect();
        self.section(tag, bytes.as_flattened());
    }

    pub fn i64s(&mut self, tag: u32, values: impl IntoIterator<Item = i64>) {
        let bytes: Vec<_> = values.into_iter().map(i64::to_le_bytes).collect();
        self.section(tag, bytes.as_flattened());
    }

    pub fn status(&mut self, tag: u32, status: &Status) {
        // Rounded up, since 0 means no time at all.
        let milliseconds = status.timeout.as_nanos().div_ceil(1_000_000);
        let milliseconds = u32::try_from(milliseconds).unwrap_or(u32::MAX);
        let numbers = [status.code as u32, milliseconds].map(u32::to_le_bytes);
        self.section(tag, &[numbers.as_flattened(), status.reason.as_bytes()].concat());
    }

    /// Equal refusals are sent once.
    pub fn verdicts(&mut self, verdicts: impl IntoIterator<Item = Status>) {
        let mut table = std::collections::BTreeMap::new();
        let mut numbers = Vec::new();
        for verdict in verdicts {
            let next = table.len() as u32 + 1;
            numbers.push(if verdict.is_success() {
                0
            } else {
                *table.entry(verdict).or_insert_with_key(|refusal| {
                    self.status(tag::REFUSAL, refusal);
                    next
                })
            });
        }
        self.u32s(tag::VERDICTS, numbers);
    }

    pub fn finish(self) -> Vec<u8> {
        [&(self.0.len() as u32).to_le_bytes(), self.0.as_slice()].concat()
    }
}

pub fn split_u32(bytes: &[u8]) -> (u32, &[u8]) {
    let (number, rest) = bytes.split_first_chunk().expect("the request is cut short");
    (u32::from_le_bytes(*number), rest)
}

pub fn duration(milliseconds: i64) -> Duration {
    Duration::from_millis(milliseconds.try_into().unwrap_or_default())
}

pub fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).expect("the request's text is not UTF-8")
}

/// A request and a section have one shape: a number, a length, and that many bytes.
fn split_record(bytes: &[u8]) -> (u32, &[u8], &[u8]) {
    let (number, rest) = split_u32(bytes);
    let (length, rest) = split_u32(rest);
    let (payload, rest) = rest.split_at(length as usize);
    (number, payload, rest)
}

fn read_status(payload: &[u8]) -> Status {
    let (code, rest) = split_u32(payload);
    let (_timeout, reason) = split_u32(rest);
    let known = [Code::Error, Code::UnschedulableAndUnresolvable];
    let code = known.into_iter().find(|each| *each as u32 == code);
    Status::new(code.unwrap_or(Code::Unschedulable), text(reason))
}
