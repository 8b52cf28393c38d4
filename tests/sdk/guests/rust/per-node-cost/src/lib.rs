//! The cost example's policy for the kube-scheduler ABI, to compare the two.
//!
//! It makes as few calls as that ABI allows: each node is fetched once in a cycle.

use std::cell::RefCell;
use std::collections::BTreeMap;

use dispatcher_sdk::parse_config;
use serde_json::Value;

#[link(wasm_import_module = "k8s.io/scheduler")]
unsafe extern "C" {
    safe fn get_config(buffer: *mut u8, limit: usize) -> usize;
    safe fn currentNodeName(buffer: *mut u8, limit: usize) -> usize;
    safe fn filteredNodeList(buffer: *mut u8, limit: usize) -> usize;
    #[link_name = "result.status_reason"]
    safe fn status_reason(text: *const u8, length: usize);
}

#[link(wasm_import_module = "k8s.io/api")]
unsafe extern "C" {
    safe fn node(name: *const u8, length: usize, buffer: *mut u8, limit: usize) -> usize;
}

const UNRESOLVABLE: u32 = 3;
const SKIP: u32 = 5;

#[derive(Default)]
struct Cost {
    label: String,
    max_price: Option<f64>,
    prices: BTreeMap<String, Option<f64>>,
    cheapest: f64,
}

thread_local!(static COST: RefCell<Cost> = RefCell::default());

impl Cost {
    fn price(&mut self, name: &str) -> Option<f64> {
        *self.prices.entry(name.into()).or_insert_with(|| {
            let node = fetch(|buffer, limit| node(name.as_ptr(), name.len(), buffer, limit));
            let mut labels = fields(fields(&node, 1).next()?, 11);
            let entry =
                labels.find(|entry| fields(entry, 1).next() == Some(self.label.as_bytes()))?;
            let price: f64 = std::str::from_utf8(fields(entry, 2).next()?).ok()?.parse().ok()?;
            (price.is_finite() && price >= 0.0).then_some(price)
        })
    }

    fn current_price(&mut self) -> Option<f64> {
        self.price(&fetch_text(|buffer, limit| currentNodeName(buffer, limit)))
    }
}

#[unsafe(no_mangle)]
extern "C" fn _start() {
    let config: Value =
        parse_config(&fetch_text(|buffer, limit| get_config(buffer, limit))).unwrap();
    let label = config["label"].as_str().unwrap_or("price").into();
    COST.set(Cost { label, max_price: config["maxPrice"].as_f64(), ..Cost::default() });
}

#[unsafe(no_mangle)]
extern "C" fn prefilter() -> u32 {
    COST.with_borrow_mut(|cost| cost.prices.clear());
    0
}

#[unsafe(no_mangle)]
extern "C" fn filter() -> u32 {
    COST.with_borrow_mut(|cost| {
        let Some(max_price) = cost.max_price else { return 0 };
        let reason = match cost.current_price() {
            Some(price) if price <= max_price => return 0,
            Some(_) => "costs more than maxPrice".into(),
            None => format!("has no price in label {}", cost.label),
        };
        status_reason(reason.as_ptr(), reason.len());
        UNRESOLVABLE
    })
}

#[unsafe(no_mangle)]
extern "C" fn prescore() -> u32 {
    let listed = fetch_text(|buffer, limit| filteredNodeList(buffer, limit));
    let names: Vec<String> = serde_json::from_str(&listed).unwrap();
    COST.with_borrow_mut(|cost| {
        let prices = names.iter().filter_map(|name| cost.price(name));
        let Some(cheapest) = prices.reduce(f64::min) else { return SKIP };
        cost.cheapest = cheapest;
        0
    })
}

#[unsafe(no_mangle)]
extern "C" fn score() -> i64 {
    let score = COST.with_borrow_mut(|cost| match cost.current_price() {
        None => 0,
        Some(price) if price <= cost.cheapest => 100,
        Some(price) => ((100.0 * cost.cheapest / price).round() as i64).min(99),
    });
    score << 32
}

fn fetch(getter: impl Fn(*mut u8, usize) -> usize) -> Vec<u8> {
    let mut buffer = vec![0; 2048];
    loop {
        let limit = buffer.len();
        let length = getter(buffer.as_mut_ptr(), limit);
        buffer.resize(length, 0);
        if length <= limit {
            return buffer;
        }
    }
}

fn fetch_text(getter: impl Fn(*mut u8, usize) -> usize) -> String {
    String::from_utf8(fetch(getter)).unwrap()
}

/// The fields with that number, of a protobuf message whose fields are all length-delimited.
fn fields(mut message: &[u8], number: usize) -> impl Iterator<Item = &[u8]> {
    let all = std::iter::from_fn(move || {
        let (key, length) = (varint(&mut message)?, varint(&mut message)?);
        let payload;
        (payload, message) = message.split_at(length);
        Some((key >> 3, payload))
    });
    all.filter(move |field| field.0 == number).map(|field| field.1)
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let digits;
    (digits, *bytes) = bytes.split_at(bytes.iter().position(|byte| *byte < 0x80)? + 1);
    Some(digits.iter().rfold(0, |value, byte| value << 7 | usize::from(byte & 0x7f)))
}
