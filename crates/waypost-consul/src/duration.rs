//! Durations as Go writes them, which differs from other syntaxes in `.5s`, `0` and `1M`.

use std::time::Duration;

pub(crate) const EXPECTED: &str = r#"must be a duration with its unit, such as "10s" or "1m30s""#;

pub(crate) fn parse(text: &str) -> Option<Duration> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanoseconds = 0_u64;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        nanoseconds = nanoseconds.checked_add(scale(number, nanoseconds_in(unit)?)?)?;
        if tail.is_empty() {
            return Some(Duration::from_nanos(nanoseconds));
        }
        rest = tail;
    }
}

fn nanoseconds_in(unit: &str) -> Option<u64> {
    Some(match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return None,
    })
}

fn scale(number: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') {
        return None;
    }
    let fraction = &fraction[..fraction.len().min(18)];
    let digits: u128 = [whole, fraction].concat().parse().ok()?;
    (digits.checked_mul(unit.into())? / 10_u128.pow(fraction.len() as u32)).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gos_spellings_are_read() {
        for (text, microseconds) in [
            ("0", 0),
            ("100µs", 100),
            (".5s", 500_000),
            ("+1.s", 1_000_000),
            ("1m30s", 90_000_000),
            ("1.5h30m", 7_200_000_000),
        ] {
            assert_eq!(parse(text), Some(Duration::from_micros(microseconds)), "{text}");
        }
    }

    #[test]
    fn other_spellings_are_not_guessed_at() {
        for text in ["", "10", "s", ".s", "-1s", "1M", "2d", "1 s", "1.2.3s", "1s5", "9999999h"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
