//! Inputs for the parsers' property tests.
//!
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` turn these quick tests into a long fuzzing run.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

pub(crate) fn config() -> ProptestConfig {
    let mut config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

/// One of `samples`, with some stretches cut out or replaced by `tokens` or by any character.
pub(crate) fn mutated(
    samples: &'static [&'static str],
    tokens: &'static [&'static str],
) -> impl Strategy<Value = String> {
    let filler = prop_oneof![
        4 => select(tokens).prop_map(str::to_owned),
        1 => any::<char>().prop_map(String::from),
        1 => Just(String::new()),
    ];
    let edits = prop::collection::vec((any::<Index>(), 0..6_usize, filler), 1..5);
    (select(samples), edits).prop_map(|(sample, edits)| {
        let mut text = sample.to_owned();
        for (at, length, filler) in edits {
            let start = text.floor_char_boundary(at.index(text.len() + 1));
            text.replace_range(start..text.floor_char_boundary(start + length), &filler);
        }
        text
    })
}
