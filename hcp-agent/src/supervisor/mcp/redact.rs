//! What the model sees of a redacted handle.

use serde_json::Value;

const MASK: &str = "[redacted]";

/// Masks what the user's patterns match. With none, only the shape is left: no pattern of ours could
/// know a name or a diagnosis for what it is.
pub fn apply(data: &str, patterns: &[String]) -> String {
    let any = patterns.iter().map(|pattern| format!("(?:{pattern})")).collect::<Vec<_>>().join("|");
    match regex_lite::Regex::new(&any) {
        Ok(any) if !patterns.is_empty() => any.replace_all(data, MASK).into_owned(),
        _ => serde_json::from_str(data)
            .map_or_else(|_| shape(data), |value| json_shape(value).to_string()),
    }
}

fn shape(text: &str) -> String {
    let mask = |c: char| match c {
        '0'..='9' => '9',
        _ if c.is_ascii_punctuation() || c.is_ascii_whitespace() => c,
        _ => 'x',
    };
    text.chars().map(mask).collect()
}

/// Keys that look like field names stay, since they say what the data is.
fn json_shape(value: Value) -> Value {
    let is_field = |key: &str| {
        key.len() <= 32
            && key.starts_with(|c: char| c.is_ascii_lowercase())
            && key.chars().all(|c| c.is_ascii_alphabetic() || c == '_')
    };
    match value {
        Value::Array(items) => items.into_iter().map(json_shape).collect(),
        Value::Object(members) => members
            .into_iter()
            .map(|(key, value)| (if is_field(&key) { key } else { shape(&key) }, json_shape(value)))
            .collect(),
        Value::String(text) => shape(&text).into(),
        Value::Null => Value::Null,
        Value::Bool(_) | Value::Number(_) => MASK.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::apply;

    #[test]
    fn by_default_only_the_shape_is_left() {
        assert_eq!(apply("Zoë,z@a.test,1984", &[]), "xxx,x@x.xxxx,9999");
        assert_eq!(
            apply(r#"{"name":"Zoë","z@a.test":[true]}"#, &[]),
            r#"{"name":"xxx","x@x.xxxx":["[redacted]"]}"#
        );
        assert_eq!(apply("id 7: z@a.test", &[r"\S+@\S+".into()]), "id 7: [redacted]");
    }
}
