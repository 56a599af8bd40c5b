use sponge_coders::put_varint;
use sponge_store::Changes;

use super::*;
use crate::key_groups::KeyGroups;
use crate::records::Tag;

/// With every other seed, all state goes to disk after each bundle.
fn budget(seed: u64) -> usize {
    (seed as usize % 2) << 30
}

fn at(key: &[u8]) -> Cell<'_> {
    Cell { state: "", key, window: &[] }
}

fn read(transaction: &Transaction, key: u8, part: &Part<'_>) -> Vec<u8> {
    let (mut all, mut token) = (Vec::new(), Bytes::new());
    loop {
        let page = transaction.serve(at(&[key]), part.clone(), Access::Read(&token)).unwrap();
        all.extend(page.data);
        if page.continuation_token.is_empty() {
            return all;
        }
        token = page.continuation_token;
    }
}

#[test]
fn only_committed_writes_last_and_reach_a_checkpoint() {
    for seed in 0..30 {
        let (mut rng, mut store) =
            (fastrand::Rng::with_seed(seed), UserState::new(&Space::temporary(budget(seed)).unwrap()));
        let (mut committed, mut checkpoint) = (vec![Vec::<u8>::new(); 3], BTreeMap::new());
        for _ in 0..10 {
            let (transaction, mut written) = (store.begin(), committed.clone());
            for _ in 0..rng.usize(..8) {
                let key = rng.u8(..3);
                if rng.u8(..4) == 0 {
                    written[key as usize].clear();
                    transaction.serve(at(&[key]), Part::Bag, Access::Clear).unwrap();
                } else {
                    let data = vec![rng.u8(..); if rng.u8(..8) == 0 { PAGE_BYTES } else { 3 }];
                    written[key as usize].extend(&data);
                    transaction.serve(at(&[key]), Part::Bag, Access::Append(&data)).unwrap();
                }
            }
            if rng.bool() {
                store.commit().unwrap();
                committed = written;
            } else {
                store.roll_back();
                assert_ne!(store.begin().cache_token(), transaction.cache_token());
            }
            store.keep_budget().unwrap();
            assert!(
                transaction.serve(at(&[0]), Part::Bag, Access::Append(&[1])).is_err(),
                "a finished attempt can still write"
            );
            assert!((0..3).all(|key| read(&store.begin(), key, &Part::Bag) == committed[key as usize]), "seed {seed}");
            if rng.u8(..3) == 0 {
                let (mut before, mut changes) = (Changes::default(), Changes::default());
                if rng.u8(..4) == 0 {
                    store.unsave();
                    checkpoint.clear();
                }
                checkpoint.iter().for_each(|(key, page)| before.put(|out| out.extend(key), |out| out.extend(page)));
                store.save(&mut changes).unwrap();
                let records = Changes::replay([before, changes]).unwrap();
                checkpoint = records.iter().map(|(key, page)| (key.to_vec(), page.to_vec())).collect();
                let mut restored = UserState::new(&store.inner.lock().space);
                for (key, page) in &checkpoint {
                    restored.load(&mut Tag::of(key).unwrap().1, page, &KeyGroups::ALL).unwrap();
                    restored.keep_budget().unwrap();
                }
                let restored = Vec::from_iter((0..3).map(|key| read(&restored.begin(), key, &Part::Bag)));
                assert!(restored == committed, "seed {seed}");
            }
        }
    }
}

#[test]
fn an_ordered_list_sorts_negative_keys_first_and_clears_half_open_ranges() {
    let list = |start, end| Part::List(Some(start..end));
    let entries = |keys: &[i64]| {
        let mut out = Vec::new();
        for &key in keys {
            put_varint(&mut out, key);
            put_prefixed(&mut out, b"v");
        }
        out
    };
    let mut store = UserState::new(&Space::temporary(0).unwrap());
    let transaction = store.begin();
    transaction.serve(at(&[0]), list(0, 0), Access::Append(&entries(&[300, -2, 5, 7, 5]))).unwrap();
    store.commit().unwrap();
    store.keep_budget().unwrap();
    let transaction = store.begin();
    assert!(!transaction.is_blank() && store.inner.lock().windows.is_empty());
    assert_eq!(read(&transaction, 0, &list(i64::MIN, 300)), entries(&[-2, 5, 5, 7]));
    transaction.serve(at(&[0]), list(5, 7), Access::Clear).unwrap();
    assert_eq!(read(&transaction, 0, &list(i64::MIN, i64::MAX)), entries(&[-2, 7, 300]));
    assert_eq!(read(&transaction, 0, &list(9, 1)), entries(&[]));
}
