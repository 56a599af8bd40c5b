//! Folds two encoded values of a metric into one.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use prost::Message;
use sponge_coders::{DecodeError, Reader, iterable, put_prefixed, put_varint};
use sponge_proto::pipeline::{BoundedTrie, BoundedTrieNode, HistogramValue};
use sponge_proto::urns::metric_type as kind;

/// SDKs stop a string set at this size, and so does the total.
const MAX_SET_BYTES: usize = 1 << 20;

/// Of a kind that is unknown, or where `total` cannot be read, the newer value stands.
pub(super) fn merge(urn: &str, total: &[u8], newer: &[u8]) -> Vec<u8> {
    if total.is_empty() || newer.is_empty() {
        return [total, newer].concat();
    }
    let (a, b) = (&mut Reader::new(total), &mut Reader::new(newer));
    let merged = match urn {
        kind::SUM_INT64 => sum::<i64>(a, b),
        kind::SUM_DOUBLE => sum::<f64>(a, b),
        kind::DISTRIBUTION_INT64 => distribution::<i64>(a, b),
        kind::DISTRIBUTION_DOUBLE => distribution::<f64>(a, b),
        kind::LATEST_INT64 | kind::LATEST_DOUBLE => {
            a.varint().and_then(|at| Ok(if at > b.varint()? { total } else { newer }.to_vec()))
        }
        kind::TOP_N_INT64 => extremes::<i64>(a, b, Ordering::reverse),
        kind::TOP_N_DOUBLE => extremes::<f64>(a, b, Ordering::reverse),
        kind::BOTTOM_N_INT64 => extremes::<i64>(a, b, |order| order),
        kind::BOTTOM_N_DOUBLE => extremes::<f64>(a, b, |order| order),
        kind::SET_STRING => union(a, b),
        kind::BOUNDED_TRIE => messages(total, newer, trie),
        kind::HISTOGRAM_INT64 => messages(total, newer, histogram),
        _ => Err(DecodeError::Invalid("metric")),
    };
    merged.unwrap_or_else(|_| newer.to_vec())
}

type Merged = Result<Vec<u8>, DecodeError>;

trait Number: Copy + PartialOrd {
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError>;
    fn write(self, out: &mut Vec<u8>);
    fn plus(self, other: Self) -> Self;
}

impl Number for i64 {
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.varint()
    }
    fn write(self, out: &mut Vec<u8>) {
        put_varint(out, self);
    }
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }
}

impl Number for f64 {
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.array().map(Self::from_be_bytes)
    }
    fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.to_be_bytes());
    }
    fn plus(self, other: Self) -> Self {
        self + other
    }
}

fn sum<N: Number>(a: &mut Reader<'_>, b: &mut Reader<'_>) -> Merged {
    let mut out = Vec::new();
    N::read(a)?.plus(N::read(b)?).write(&mut out);
    Ok(out)
}

/// A count, a sum, a minimum and a maximum. With a count of zero, the others mean nothing.
fn distribution<'a, N: Number>(a: &mut Reader<'a>, b: &mut Reader<'a>) -> Merged {
    let whole = [a.rest(), b.rest()];
    let mut out = Vec::new();
    match (a.varint()?, b.varint()?) {
        (_, 0) => return Ok(whole[0].to_vec()),
        (0, _) => return Ok(whole[1].to_vec()),
        (a, b) => a.plus(b).write(&mut out),
    }
    out.extend(sum::<N>(a, b)?);
    for keep in [Ordering::Less, Ordering::Greater] {
        let (a, b) = (N::read(a)?, N::read(b)?);
        if a.partial_cmp(&b) == Some(keep) { a } else { b }.write(&mut out);
    }
    Ok(out)
}

/// Keeps as many as the longer list has.
fn extremes<'a, N: Number>(a: &mut Reader<'a>, b: &mut Reader<'a>, order: fn(Ordering) -> Ordering) -> Merged {
    let (mut all, mut keep) = (Vec::new(), 0);
    for reader in [a, b] {
        let before = all.len();
        iterable::read_each(reader, |reader| N::read(reader).map(|number| all.push(number)))?;
        keep = keep.max(all.len() - before);
    }
    all.retain(|number| number.partial_cmp(number).is_some());
    all.sort_by(|a, b| order(a.partial_cmp(b).unwrap_or(Ordering::Equal)));
    all.truncate(keep);
    let mut out = Vec::new();
    iterable::put_count(&mut out, all.len());
    all.iter().for_each(|number| number.write(&mut out));
    Ok(out)
}

fn union<'a>(a: &mut Reader<'a>, b: &mut Reader<'a>) -> Merged {
    let (mut all, mut bytes) = (BTreeSet::new(), 0);
    for reader in [a, b] {
        iterable::read_each(reader, |reader| {
            let text = reader.prefixed()?;
            if bytes <= MAX_SET_BYTES && all.insert(text) {
                bytes += text.len();
            }
            Ok(())
        })?;
    }
    let mut out = Vec::new();
    iterable::put_count(&mut out, all.len());
    all.iter().for_each(|text| put_prefixed(&mut out, text));
    Ok(out)
}

fn messages<M: Message + Default>(a: &[u8], b: &[u8], merge: fn(M, M) -> M) -> Merged {
    let decode = |bytes| M::decode(bytes).map_err(|_| DecodeError::Invalid("metric"));
    Ok(merge(decode(a)?, decode(b)?).encode_to_vec())
}

fn histogram(mut a: HistogramValue, b: HistogramValue) -> HistogramValue {
    a.count = Some(a.count().plus(b.count()));
    a.bucket_options = a.bucket_options.or(b.bucket_options);
    a.bucket_counts.resize(a.bucket_counts.len().max(b.bucket_counts.len()), 0);
    a.bucket_counts.iter_mut().zip(b.bucket_counts).for_each(|(a, b)| *a = a.plus(b));
    a
}

/// Deeper paths could not be decoded as a tree.
const MAX_TRIE_DEPTH: usize = 30;

fn trie(a: BoundedTrie, b: BoundedTrie) -> BoundedTrie {
    let is_empty = |trie: &BoundedTrie| trie.root.is_none() && trie.singleton.is_empty();
    if is_empty(&a) || is_empty(&b) {
        return if is_empty(&a) { b } else { a };
    }
    let bound = a.bound.min(b.bound);
    let [mut root, other] = [a, b].map(|trie| {
        let leaf = BoundedTrieNode { truncated: trie.singleton.len() > MAX_TRIE_DEPTH, ..Default::default() };
        let path = trie.singleton.into_iter().take(MAX_TRIE_DEPTH).rev();
        trie.root.unwrap_or(
            path.fold(leaf, |child, name| BoundedTrieNode { truncated: false, children: [(name, child)].into() }),
        )
    });
    graft(&mut root, other);
    while leaves(&root) > bound.max(1) as usize {
        prune(&mut root);
    }
    BoundedTrie { bound, root: Some(root), singleton: Vec::new() }
}

fn graft(node: &mut BoundedTrieNode, other: BoundedTrieNode) {
    node.truncated |= other.truncated;
    if node.truncated {
        node.children.clear();
    } else {
        other.children.into_iter().for_each(|(name, child)| graft(node.children.entry(name).or_default(), child));
    }
}

fn leaves(node: &BoundedTrieNode) -> usize {
    node.children.values().map(leaves).sum::<usize>().max(1)
}

/// Follows the bushiest branch to where it forks last, and cuts it there.
fn prune(node: &mut BoundedTrieNode) {
    match node.children.values_mut().max_by_key(|child| leaves(child)).filter(|child| leaves(child) > 1) {
        Some(child) => prune(child),
        None => *node = BoundedTrieNode { truncated: true, ..Default::default() },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_distribution_leaves_the_extremes_alone() {
        assert_eq!(merge(kind::DISTRIBUTION_INT64, &[2, 9, 4, 5], &[0, 0, 0, 0]), [2, 9, 4, 5]);
        assert_eq!(merge(kind::DISTRIBUTION_INT64, &[2, 9, 4, 5], &[2, 8, 1, 7]), [4, 17, 1, 7]);
    }

    #[test]
    fn a_gauge_keeps_its_latest_value_in_either_order() {
        assert_eq!(merge(kind::LATEST_INT64, &[9, 1], &[8, 2]), [9, 1]);
        assert_eq!(merge(kind::LATEST_INT64, &[8, 2], &[9, 1]), [9, 1]);
    }

    #[test]
    fn top_and_bottom_keep_their_length() {
        let (a, b) = ([0, 0, 0, 2, 9, 3], [0, 0, 0, 2, 7, 1]);
        assert_eq!(merge(kind::TOP_N_INT64, &a, &b), [0, 0, 0, 2, 9, 7]);
        assert_eq!(merge(kind::BOTTOM_N_INT64, &a, &b), [0, 0, 0, 2, 1, 3]);
    }

    #[test]
    fn a_trie_is_cut_where_it_is_bushiest() {
        let path = |names: [&str; 2]| BoundedTrie { bound: 2, root: None, singleton: names.map(String::from).into() };
        let root = trie(trie(path(["a", "x"]), path(["a", "y"])), path(["b", "z"])).root.unwrap();
        assert!(root.children["a"].truncated && root.children["b"].children.contains_key("z"));
    }
}
