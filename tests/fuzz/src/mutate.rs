//! Changing one value of a JSON text. A change of its bytes would nearly always stop at the parser.

use std::sync::LazyLock;

use fastrand::Rng;
use serde_json::{Value, json};

/// The variants of each of the protocol's enums.
static WORDS: LazyLock<Vec<Vec<&str>>> = LazyLock::new(|| {
    let wire = include_str!("../../../crates/protocol/wire/0.1.txt");
    let words: Vec<_> = wire.lines().filter_map(|line| line.split_once(" = ")).collect();
    words.chunk_by(|a, b| a.0 == b.0).map(|of_one| of_one.iter().map(|&(_, word)| word).collect()).collect()
});

/// libFuzzer's own: it changes the first so many bytes of a buffer, up to a length, and gives the new length.
pub type MutateBytes = fn(&mut [u8], usize, usize) -> usize;

/// `None` if the input is not lines of JSON objects, and now and then if it is.
pub fn json_lines(input: &[u8], seed: u32, mutate_bytes: MutateBytes) -> Option<Vec<u8>> {
    let mut rng = Rng::with_seed(seed.into());
    let lines = input.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    let objects = lines.map(|line| serde_json::from_slice(line).ok().map(Value::Object));
    let mut all = Value::Array(objects.collect::<Option<_>>().filter(|_| rng.u8(..8) > 0)?);
    let mut places = Vec::new();
    list_places(&all, String::new(), &mut places);
    let place = rng.choice(&places)?;
    // What another field of the same name holds is the best guess at what a null could be.
    let name = place.rsplit('/').next();
    let namesakes: Vec<_> = places.iter().filter(|other| other.rsplit('/').next() == name).collect();
    let namesake = all.pointer(rng.choice(namesakes)?)?.clone();
    match all.pointer_mut(place)? {
        value if value.is_null() || rng.u8(..8) == 0 => {
            *value = rng.choice([Value::Null, namesake, json!(1), json!(true), json!("1"), json!([])])?;
        }
        Value::Bool(flag) => *flag = !*flag,
        Value::String(text) => *text = other_text(text, &mut rng, mutate_bytes),
        Value::Array(items) if !items.is_empty() => match items.remove(rng.usize(..items.len())) {
            item if rng.bool() => items.extend([item.clone(), item]),
            _ => {}
        },
        Value::Object(fields) => drop(fields.remove(&rng.choice(fields.keys())?.clone())),
        value => *value = other_number(&mut rng),
    }
    Some(all.as_array()?.iter().map(|line| format!("{line}\n")).collect::<String>().into_bytes())
}

fn list_places(value: &Value, place: String, places: &mut Vec<String>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        list_places(item, format!("{place}/{index}"), places);
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        list_places(field, format!("{place}/{name}"), places);
    }
    places.push(place);
}

/// A small number, or one beside a power of two.
fn other_number(rng: &mut Rng) -> Value {
    match rng.u8(..8) {
        0..3 => rng.u8(..).into(),
        3 => (i64::MIN >> rng.u8(..64)).into(),
        4 => rng.choice([u32::MAX.into(), u64::MAX >> 1, u64::MAX]).into(),
        _ => (u64::MAX >> rng.u8(..64)).wrapping_add(rng.u64(..2)).into(),
    }
}

fn other_text(text: &str, rng: &mut Rng, mutate_bytes: MutateBytes) -> String {
    let enums: Vec<_> = WORDS.iter().filter(|words| words.contains(&text)).collect();
    if let Some(words) = rng.choice(enums) {
        return words[rng.usize(..words.len())].to_owned();
    }
    if text.contains("PM: ") || (text.contains("NVRM") && rng.bool()) {
        return format!("NVRM: Xid (PCI:0000:18:00): {}, pid=602572, name=job, Ch 1 (0x1)", rng.u8(..));
    }
    if text.ends_with('Z') && rng.bool() {
        return format!(
            "{:+07}-12-01T12:00:00Z",
            rng.choice([-262_143, 0, 1969, 2026, 262_142]).unwrap_or(0)
        );
    }
    let mut bytes = [text.as_bytes(), &[0; 64]].concat();
    let length = mutate_bytes(&mut bytes, text.len(), text.len() + 64);
    String::from_utf8_lossy(&bytes[..length]).into_owned()
}
