use serde::de::DeserializeOwned;

/// Reads a `guestConfig` that is a JSON object. An empty one reads as `{}`.
///
/// An error names the key at fault. With `#[serde(deny_unknown_fields)]`, so does a misspelling.
pub fn parse_config<T: DeserializeOwned>(config: &str) -> Result<T, String> {
    let text = if config.trim().is_empty() { "{}" } else { config };
    // serde would also fill a struct from an array.
    if !text.trim_start().starts_with('{') {
        return Err("the configuration must be a JSON object".into());
    }
    // Through a `Value`, so that an error about a key does not also give a line and a column.
    let value: serde_json::Value = serde_json::from_str(text)
        .map_err(|error| format!("the configuration is not JSON: {error}"))?;
    serde_path_to_error::deserialize(value).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, PartialEq, serde::Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Config {
        label: String,
    }

    #[test]
    fn an_empty_configuration_has_the_defaults() {
        assert_eq!(parse_config(" "), Ok(Config::default()));
    }

    #[test]
    fn refuses_what_is_not_one_object() {
        for text in ["[]", "1", "{", "{} {}"] {
            assert!(parse_config::<Config>(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_error_names_the_key() {
        let error = parse_config::<Config>(r#"{"label": 1}"#).unwrap_err();
        assert!(error.starts_with("label: invalid type"), "{error}");
    }
}
