//! A few seconds of seeded mutation, which keeps the fuzz targets working and reaching their parsers.

use sponge_fuzz::{checkpoint, coders, pipeline, protocol};

fn mutate(parse: fn(&[u8]) -> bool, seeds: &[Vec<u8>]) {
    assert!(seeds.iter().any(|seed| parse(seed)), "no seed is accepted");
    let mut outcomes = [0, 0];
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = seeds[rng.usize(..seeds.len())].clone();
        for _ in 0..rng.usize(1..3) {
            let (at, from) = (rng.usize(..bytes.len()), rng.usize(..bytes.len()));
            bytes[at] = if rng.bool() { rng.u8(..) } else { bytes[from] };
        }
        outcomes[usize::from(parse(&bytes))] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 20), "refused and accepted: {outcomes:?}");
}

#[test]
fn damaged_elements() {
    mutate(coders::parse, &coders::seeds());
}

#[test]
fn damaged_pipelines() {
    mutate(pipeline::parse, &pipeline::seeds());
}

#[test]
fn damaged_checkpoints() {
    mutate(checkpoint::parse, &checkpoint::seeds());
}

#[test]
fn damaged_frames() {
    mutate(protocol::parse, &protocol::seeds());
}
