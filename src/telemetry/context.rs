//! The trace that the job is already part of, from W3C's `TRACEPARENT` and `TRACESTATE`.

use crate::host::Variables;

const LONGEST_STATE: usize = 512;

pub struct TraceContext {
    pub parent: Option<Parent>,
    pub is_sampled: bool,
}

#[derive(Debug, PartialEq)]
pub struct Parent {
    pub trace_id: Vec<u8>,
    pub span_id: Vec<u8>,
    pub state: String,
    is_sampled: bool,
}

impl TraceContext {
    pub fn read(variables: &Variables) -> Self {
        let is_usable =
            |state: &&str| state.len() <= LONGEST_STATE && state.bytes().all(|it| matches!(it, b' '..=b'~'));
        let state = variables.text("TRACESTATE").filter(is_usable).unwrap_or_default();
        let parent = variables.text("TRACEPARENT").and_then(|text| Parent::parse(text, state));
        let inherited = parent.as_ref().map(|parent| parent.is_sampled);
        let is_sampled = match variables.text("OTEL_TRACES_SAMPLER").map(str::to_ascii_lowercase).as_deref() {
            Some("always_on" | "traceidratio") => true,
            Some("always_off") => false,
            Some("parentbased_always_off") => inherited.unwrap_or(false),
            _ => inherited.unwrap_or(true),
        };
        Self { parent, is_sampled }
    }
}

impl Parent {
    fn parse(text: &str, state: &str) -> Option<Self> {
        let mut fields = text.split('-');
        let mut next = |bytes| hex::decode(fields.next()?).ok().filter(|field| field.len() == bytes);
        let (version, trace_id, span_id, flags) = (next(1)?[0], next(16)?, next(8)?, next(1)?[0]);
        // A later version may add fields.
        let is_well_formed = version != 0xff && (version != 0 || fields.next().is_none());
        let is_set = |id: &[u8]| id.iter().any(|byte| *byte != 0);
        (is_well_formed && is_set(&trace_id) && is_set(&span_id)).then(|| Self {
            trace_id,
            span_id,
            state: state.to_owned(),
            is_sampled: flags & 1 == 1,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_parent_is_followed() {
        let (trace, span) = ("ab".repeat(16), "cd".repeat(8));
        let parse = |text: &str| Parent::parse(&text.replace('T', &trace).replace('S', &span), "");
        assert_eq!(parse("00-T-S-01").map(|it| (it.span_id, it.is_sampled)), Some((vec![0xcd; 8], true)));
        assert_eq!(parse("01-T-S-02-more").map(|it| it.is_sampled), Some(false));
        let zero_trace = format!("00-{}-S-01", "0".repeat(32));
        for text in ["", "00-T-S", "ff-T-S-01", "00-T-S-01-more", "00-S-T-01", "00-T-0000000000000000-01", &zero_trace]
        {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
