//! A reader of JSON, so that a plugin needs no other crate for its configuration.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::ops::Index;
use std::str::{Chars, FromStr};

const DEEPEST: usize = 64;

/// A JSON value. Indexing never panics: what is absent reads as `Null`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Json {
    #[default]
    Null,
    Bool(bool),
    /// As it was written, so that large integers stay exact.
    Number(String),
    String(String),
    Array(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

impl Json {
    pub fn as_bool(&self) -> Option<bool> {
        match self {
            Json::Bool(value) => Some(*value),
            _ => None,
        }
    }

    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Json::Number(digits) => digits.parse().ok(),
            _ => None,
        }
    }

    pub fn as_i64(&self) -> Option<i64> {
        match self {
            Json::Number(digits) => digits.parse().ok(),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Json::String(value) => Some(value),
            _ => None,
        }
    }

    /// An array's items. Any other value has none.
    pub fn items(&self) -> &[Json] {
        match self {
            Json::Array(items) => items,
            _ => &[],
        }
    }

    /// An object's members. Any other value has none.
    pub fn members(&self) -> impl Iterator<Item = (&str, &Json)> {
        let members = match self {
            Json::Object(members) => Some(members),
            _ => None,
        };
        members.into_iter().flatten().map(|(key, value)| (key.as_str(), value))
    }

    /// Reads a plugin's configuration, which must be an object or nothing at all.
    pub fn config(text: &str) -> Result<Json, String> {
        if text.trim().is_empty() {
            return Ok(Json::Object(BTreeMap::new()));
        }
        match text.parse() {
            Ok(object @ Json::Object(_)) => Ok(object),
            Ok(_) => Err("the configuration must be a JSON object".into()),
            Err(problem) => Err(format!("the configuration is not JSON: {problem}")),
        }
    }
}

/// For the dispatcher's own documents, where what is absent reads as empty.
impl Json {
    pub(crate) fn known(&self) -> Option<&Json> {
        (*self != Json::Null).then_some(self)
    }

    pub(crate) fn text(&self) -> String {
        self.as_str().unwrap_or_default().into()
    }

    pub(crate) fn integer(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    pub(crate) fn list<T>(&self, read: fn(&Json) -> T) -> Vec<T> {
        self.items().iter().map(read).collect()
    }

    pub(crate) fn map<T>(&self, read: fn(&Json) -> T) -> BTreeMap<String, T> {
        let mut map = BTreeMap::new();
        map.extend(self.members().map(|(key, value)| (key.into(), read(value))));
        map
    }
}

impl Index<&str> for Json {
    type Output = Json;

    fn index(&self, key: &str) -> &Json {
        match self {
            Json::Object(members) => members.get(key).unwrap_or(&Json::Null),
            _ => &Json::Null,
        }
    }
}

impl FromStr for Json {
    type Err = &'static str;

    fn from_str(text: &str) -> Parsed<Json> {
        let mut parser = Parser(text.chars().peekable());
        let value = parser.value(0)?;
        match parser.peek() {
            None => Ok(value),
            Some(_) => Err("text follows the value"),
        }
    }
}

type Parsed<T> = Result<T, &'static str>;

struct Parser<'a>(Peekable<Chars<'a>>);

impl Parser<'_> {
    fn value(&mut self, depth: usize) -> Parsed<Json> {
        if depth > DEEPEST {
            return Err("it is nested too deeply");
        }
        if self.take('{') {
            let mut members = BTreeMap::new();
            members.extend(self.list('}', |parser| parser.member(depth + 1))?);
            Ok(Json::Object(members))
        } else if self.take('[') {
            self.list(']', |parser| parser.value(depth + 1)).map(Json::Array)
        } else if self.take('"') {
            self.string().map(Json::String)
        } else {
            self.word()
        }
    }

    fn list<T>(&mut self, end: char, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.take(end) {
            if !items.is_empty() && !self.take(',') {
                return Err("expected a comma or a closing bracket");
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn member(&mut self, depth: usize) -> Parsed<(String, Json)> {
        if !self.take('"') {
            return Err("expected a key in double quotes");
        }
        let key = self.string()?;
        if !self.take(':') {
            return Err("expected a colon");
        }
        Ok((key, self.value(depth)?))
    }

    fn word(&mut self) -> Parsed<Json> {
        let mut word = String::new();
        while let Some(c) = self.0.next_if(|c| c.is_ascii_alphanumeric() || "+-.".contains(*c)) {
            word.push(c);
        }
        match word.as_str() {
            "null" => Ok(Json::Null),
            "true" => Ok(Json::Bool(true)),
            "false" => Ok(Json::Bool(false)),
            _ if word.parse().is_ok_and(f64::is_finite) => Ok(Json::Number(word)),
            _ => Err("expected a value"),
        }
    }

    fn string(&mut self) -> Parsed<String> {
        let mut text = String::new();
        loop {
            match self.0.next().ok_or("a string does not end")? {
                '"' => return Ok(text),
                '\\' => text.push(self.escape().ok_or("a string has a bad escape")?),
                c => text.push(c),
            }
        }
    }

    fn escape(&mut self) -> Option<char> {
        match self.0.next()? {
            c @ ('"' | '\\' | '/') => Some(c),
            'b' => Some('\u{8}'),
            'f' => Some('\u{c}'),
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'u' => {
                let first = self.utf16_unit()?;
                char::from_u32(first.into()).or_else(|| {
                    self.0.next_if_eq(&'\\')?;
                    self.0.next_if_eq(&'u')?;
                    char::decode_utf16([first, self.utf16_unit()?]).next()?.ok()
                })
            }
            _ => None,
        }
    }

    fn utf16_unit(&mut self) -> Option<u16> {
        (0..4).try_fold(0, |unit, _| Some(unit << 4 | self.0.next()?.to_digit(16)? as u16))
    }

    fn take(&mut self, expected: char) -> bool {
        self.peek() == Some(expected) && self.0.next().is_some()
    }

    fn peek(&mut self) -> Option<char> {
        while self.0.next_if(char::is_ascii_whitespace).is_some() {}
        self.0.peek().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_nested_values() {
        let json: Json =
            r#" {"a": [9007199254740993, -2.5e1, true], "b": {"c": "d"}} "#.parse().unwrap();
        let items = json["a"].items();
        assert_eq!(items[0].as_i64(), Some(9007199254740993));
        assert_eq!(items[1].as_f64(), Some(-25.0));
        assert_eq!(items[2].as_bool(), Some(true));
        assert_eq!(json["b"]["c"].as_str(), Some("d"));
        assert_eq!(json["absent"]["too"], Json::Null);
    }

    #[test]
    fn reads_escapes_and_surrogate_pairs() {
        let json: Json = r#""\"\\\n\u00e9\ud83d\ude00é""#.parse().unwrap();
        assert_eq!(json.as_str(), Some("\"\\\né😀é"));
    }

    #[test]
    fn refuses_what_is_not_json() {
        let deep = "[".repeat(100_000);
        for text in ["", "{", "[1,]", "[1 2]", "{a: 1}", "1 1", "NaN", r#""\ud83d""#, &deep] {
            assert!(text.parse::<Json>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_configuration_is_an_object_or_nothing() {
        assert_eq!(Json::config(" ").unwrap().members().count(), 0);
        assert!(Json::config("[]").is_err());
    }
}
