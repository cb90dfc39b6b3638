//! The part of OTLP's trace messages that we use, for both its protobuf and its JSON encoding.

use chrono::{DateTime, Utc};
use prost::{Message, Oneof};
use serde::{Deserialize, Serialize, Serializer};

use crate::text::cut;

/// Of a name, a key or a value.
const LONGEST_TEXT: usize = 512;
/// Of a request's spans as protobuf. Even as JSON they then pass the 1 MiB that many proxies allow.
const BATCH_BYTES: usize = 200_000;
pub const KIND_INTERNAL: i32 = 1;
pub const KIND_CLIENT: i32 = 3;
const STATUS_ERROR: i32 = 2;

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExportRequest {
    #[prost(message, repeated, tag = "1")]
    resource_spans: Vec<ResourceSpans>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct ResourceSpans {
    #[prost(message, required, tag = "1")]
    resource: Resource,
    #[prost(message, repeated, tag = "2")]
    scope_spans: Vec<ScopeSpans>,
}

#[derive(Clone, Message, Serialize)]
pub struct Resource {
    #[prost(message, repeated, tag = "1")]
    pub attributes: Vec<KeyValue>,
}

#[derive(Message, Serialize)]
struct ScopeSpans {
    #[prost(message, required, tag = "1")]
    scope: Scope,
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(Message, Serialize)]
struct Scope {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    version: String,
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Span {
    #[prost(bytes = "vec", tag = "1")]
    #[serde(serialize_with = "as_hex")]
    pub trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    #[serde(serialize_with = "as_hex")]
    pub span_id: Vec<u8>,
    #[prost(string, tag = "3")]
    pub trace_state: String,
    #[prost(bytes = "vec", tag = "4")]
    #[serde(serialize_with = "as_hex")]
    pub parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    pub name: String,
    #[prost(int32, tag = "6")]
    pub kind: i32,
    #[prost(fixed64, tag = "7")]
    #[serde(serialize_with = "as_decimal")]
    pub start_time_unix_nano: u64,
    /// Zero while the span is open.
    #[prost(fixed64, tag = "8")]
    #[serde(serialize_with = "as_decimal")]
    pub end_time_unix_nano: u64,
    #[prost(message, repeated, tag = "9")]
    pub attributes: Vec<KeyValue>,
    #[prost(message, optional, tag = "15")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
}

#[derive(Clone, Message, Serialize)]
pub struct Status {
    #[prost(int32, tag = "3")]
    code: i32,
}

#[derive(Clone, Message, Serialize)]
pub struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, required, tag = "2")]
    value: AnyValue,
}

#[derive(Clone, Message, Serialize)]
struct AnyValue {
    #[prost(oneof = "Value", tags = "1, 2, 3, 4, 5")]
    #[serde(flatten)]
    value: Option<Value>,
}

#[derive(Clone, Oneof, Serialize)]
pub enum Value {
    #[prost(string, tag = "1")]
    #[serde(rename = "stringValue")]
    Text(String),
    #[prost(bool, tag = "2")]
    #[serde(rename = "boolValue")]
    Flag(bool),
    #[prost(int64, tag = "3")]
    #[serde(rename = "intValue", serialize_with = "as_decimal")]
    Integer(i64),
    #[prost(double, tag = "4")]
    #[serde(rename = "doubleValue")]
    Real(f64),
    #[prost(message, tag = "5")]
    #[serde(rename = "arrayValue")]
    List(ArrayValue),
}

#[derive(Clone, Message, Serialize)]
pub struct ArrayValue {
    #[prost(message, repeated, tag = "1")]
    values: Vec<AnyValue>,
}

#[derive(Message, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    pub partial_success: Option<PartialSuccess>,
}

#[derive(Message, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PartialSuccess {
    #[prost(int64, tag = "1")]
    #[serde(default, deserialize_with = "from_decimal")]
    pub rejected_spans: i64,
}

impl ExportRequest {
    /// The spans in their order, in requests of a size that collectors take.
    pub fn batches(resource: &Resource, spans: Vec<Span>) -> impl Iterator<Item = Self> {
        let mut spans = spans.into_iter().peekable();
        std::iter::from_fn(move || {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some(span) = spans.next_if(|_| bytes < BATCH_BYTES) {
                bytes += span.encoded_len();
                batch.push(span);
            }
            let scope = Scope { name: env!("CARGO_PKG_NAME").into(), version: env!("CARGO_PKG_VERSION").into() };
            let scope_spans = (!batch.is_empty()).then(|| vec![ScopeSpans { scope, spans: batch }])?;
            Some(Self { resource_spans: vec![ResourceSpans { resource: resource.clone(), scope_spans }] })
        })
    }
}

impl Span {
    pub fn set(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        let attribute = KeyValue::new(key, value);
        self.attributes.retain(|earlier| earlier.key != attribute.key);
        self.attributes.push(attribute);
        self
    }

    pub fn set_if_known(&mut self, key: &str, value: Option<impl Into<Value>>) -> &mut Self {
        match value {
            Some(value) => self.set(key, value),
            None => self,
        }
    }

    pub fn fail(&mut self, error_type: &str) {
        self.set("error.type", error_type).status = Some(Status { code: STATUS_ERROR });
    }

    pub fn is_open(&self) -> bool {
        self.end_time_unix_nano == 0
    }

    /// The clock may have been set back meanwhile.
    pub fn end(&mut self, time: DateTime<Utc>) -> &mut Self {
        self.end_time_unix_nano = nanoseconds(time).max(self.start_time_unix_nano);
        self
    }
}

impl KeyValue {
    pub fn new(key: &str, value: impl Into<Value>) -> Self {
        Self { key: shortened(key), value: AnyValue { value: Some(value.into()) } }
    }
}

impl Value {
    pub fn list<'a>(items: impl IntoIterator<Item = &'a str>) -> Self {
        Self::List(ArrayValue { values: items.into_iter().map(|item| AnyValue { value: Some(item.into()) }).collect() })
    }
}

macro_rules! value_from {
    ($($from:ty => $convert:expr),*) => {
        $(impl From<$from> for Value {
            fn from(value: $from) -> Self {
                ($convert)(value)
            }
        })*
    };
}

value_from! {
    &str => |text| Value::Text(shortened(text)),
    &String => |text: &String| Value::from(text.as_str()),
    String => |text: String| Value::from(&text),
    bool => Value::Flag,
    f64 => Value::Real,
    i32 => |number| Value::Integer(i64::from(number)),
    u64 => |count| Value::Integer(i64::try_from(count).unwrap_or(i64::MAX)),
    usize => |count| Value::from(count as u64)
}

pub fn shortened(text: &str) -> String {
    cut::head(text, LONGEST_TEXT).to_owned()
}

pub fn nanoseconds(time: DateTime<Utc>) -> u64 {
    time.timestamp_nanos_opt().and_then(|count| count.try_into().ok()).unwrap_or_default()
}

/// OTLP's JSON departs from protobuf's here, which would use Base64.
fn as_hex<S: Serializer>(id: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&hex::encode(id))
}

fn as_decimal<S: Serializer>(number: &impl std::fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(number)
}

/// A 64-bit number may come as a number or as a string.
fn from_decimal<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    let value = serde_json::Value::deserialize(deserializer)?;
    Ok(value.as_i64().or_else(|| value.as_str()?.parse().ok()).unwrap_or_default())
}
