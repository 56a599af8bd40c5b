use sponge_coders::{put_prefixed, put_varint};

use super::*;
use crate::backend::{Files, StateHandle};
use crate::key_groups::KeyGroups;
use crate::memory::Space;

fn handle(memory: usize) -> StateHandle {
    StateHandle::new(&Files::new(Space::temporary(memory).unwrap()), KeyGroups::ALL)
}

fn at(key: &[u8]) -> Cell<'_> {
    Cell { state: "", key, window: &[] }
}

fn read(access: &BundleAccess, key: u8, part: &Part<'_>) -> Vec<u8> {
    let (mut all, mut token) = (Vec::new(), Bytes::new());
    loop {
        let page = access.serve(at(&[key]), part.clone(), Access::Read(&token)).unwrap();
        all.extend(page.data);
        if page.continuation_token.is_empty() {
            return all;
        }
        token = page.continuation_token;
    }
}

#[test]
fn only_committed_writes_last_and_an_expired_window_leaves_nothing() {
    for seed in 0..30 {
        // With every other seed, all state goes to disk after each bundle.
        let (mut rng, handle) = (fastrand::Rng::with_seed(seed), handle((seed as usize % 2) << 30));
        let (mut committed, mut user) = (vec![Vec::<u8>::new(); 3], UserState::default());
        for _ in 0..10 {
            let (mut state, mut written) = (handle.begin().unwrap(), committed.clone());
            let access = user.begin(state.nested([]));
            assert!((0..3).all(|key| read(&access, key, &Part::Bag) == committed[key as usize]), "seed {seed}");
            for _ in 0..rng.usize(..8) {
                let key = rng.u8(..3);
                if rng.u8(..4) == 0 {
                    written[key as usize].clear();
                    access.serve(at(&[key]), Part::Bag, Access::Clear).unwrap();
                } else {
                    let data = vec![rng.u8(..); if rng.u8(..8) == 0 { PAGE_BYTES } else { 3 }];
                    written[key as usize].extend(&data);
                    access.serve(at(&[key]), Part::Bag, Access::Append(&data)).unwrap();
                }
            }
            let writes = access.end().unwrap().unwrap();
            assert!(
                access.serve(at(&[0]), Part::Bag, Access::Append(&[1])).is_err(),
                "a finished attempt can still write"
            );
            if rng.bool() {
                state.apply(writes).unwrap();
                committed = written;
            } else {
                user.rotate_token();
                assert_ne!(user.begin(state.nested([])).cache_token(), access.cache_token());
            }
            handle.commit(state);
        }
        let mut state = handle.begin().unwrap();
        UserState::forget(&mut state, &Window::Global).unwrap();
        assert!(state.first(vec![0]..vec![255]).unwrap().is_none(), "seed {seed}");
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
    let access = UserState::default().begin(handle(0).begin().unwrap());
    assert!(access.is_blank());
    access.serve(at(&[0]), list(0, 0), Access::Append(&entries(&[300, -2, 5, 7, 5]))).unwrap();
    assert!(!access.is_blank());
    assert_eq!(read(&access, 0, &list(i64::MIN, 300)), entries(&[-2, 5, 5, 7]));
    access.serve(at(&[0]), list(5, 7), Access::Clear).unwrap();
    assert_eq!(read(&access, 0, &list(i64::MIN, i64::MAX)), entries(&[-2, 7, 300]));
    assert_eq!(read(&access, 0, &list(9, 1)), entries(&[]));
}
