//! Checkpoints in a real folder.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::path::Path;

use sponge_store::{
    FileStore, Log, Manifest, PartitionState, SavedFile, SavedRun, SavedState, Store, StoreError, TaskState,
};

/// The content of each file, by its name.
type State = BTreeMap<String, Vec<u8>>;

fn open(folder: &Path) -> Store {
    Store::open(folder.to_str().unwrap()).unwrap()
}

fn listed(manifest: &Manifest) -> Vec<SavedFile> {
    let states = manifest.tasks.iter().flat_map(|task| &task.partitions).flat_map(|partition| &partition.state);
    states.flat_map(SavedState::files).cloned().collect()
}

/// Makes a checkpoint of `state`, of which it stores the files that are new.
async fn commit(log: &mut Log, state: &State) -> Result<(), StoreError> {
    let stored = listed(log.latest());
    for (name, content) in state.iter().filter(|(name, _)| stored.iter().all(|file| file.name != **name)) {
        log.store().put_file(name, content.clone().into()).await?;
    }
    let files = state.keys().map(|name| SavedFile { name: name.clone(), ..Default::default() }).collect();
    let state = Some(SavedState { runs: vec![SavedRun { files, ..Default::default() }], ..Default::default() });
    let mut manifest = Manifest::default();
    manifest
        .tasks
        .push(TaskState { partitions: vec![PartitionState { state, ..Default::default() }], ..Default::default() });
    log.commit(manifest).await
}

async fn read(store: &Store, manifest: &Manifest) -> Result<State, StoreError> {
    let mut state = State::new();
    for file in listed(manifest) {
        state.insert(file.name.clone(), store.get_file(&file.name).await?.into());
    }
    Ok(state)
}

async fn read_latest(store: &Store) -> Result<State, StoreError> {
    read(store, &store.latest().await?.1).await
}

fn files(folder: &Path) -> Vec<std::path::PathBuf> {
    std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_store_keeps_the_files_of_the_latest_checkpoint_and_no_others() {
    let (mut rng, folder) = (fastrand::Rng::with_seed(0), tempfile::tempdir().unwrap());
    let (store, mut state) = (open(folder.path()), State::new());
    let mut log = store.begin(Manifest::default(), &store).await.unwrap();
    for round in 0..30 {
        state.retain(|_, _| rng.u8(..4) > 0);
        state.extend((0..rng.u8(..4)).map(|file| (format!("{round}-{file}"), vec![file; 100])));
        if rng.u8(..4) == 0 {
            store.put_file(&format!("{round}-given-up"), Default::default()).await.unwrap();
            log.expect_strays();
        }
        commit(&mut log, &state).await.unwrap();
        assert_eq!(read_latest(&store).await.unwrap(), state);
        assert_eq!([state.len(), 1], ["state", "manifests"].map(|name| files(&folder.path().join(name)).len()));
    }
}

/// Writers claim the job and commit at once, in whatever order the threads fall.
#[tokio::test(flavor = "multi_thread")]
async fn no_commit_that_was_acknowledged_is_lost_to_a_stale_writer() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path());
    store.begin(Manifest::default(), &store).await.unwrap();
    let writer = |seed: u8| {
        let store = store.clone();
        tokio::spawn(async move {
            let (mut rng, mut acknowledged) = (fastrand::Rng::with_seed(seed.into()), Vec::new());
            for life in 0..15 {
                let Ok(mut log) = store.claim().await else { continue };
                // A successor may have removed what this writer is reading.
                let Ok(mut state) = read(&store, log.latest()).await else { continue };
                for turn in 0..rng.u8(1..4) {
                    tokio::time::sleep(std::time::Duration::from_millis(rng.u64(..20))).await;
                    let name = format!("{seed}-{life}-{turn}");
                    state.insert(name.clone(), vec![0; 9]);
                    if commit(&mut log, &state).await.is_err() {
                        break;
                    }
                    acknowledged.push(name);
                }
                tokio::time::sleep(std::time::Duration::from_millis(rng.u64(..80))).await;
            }
            acknowledged
        })
    };
    let acknowledged = futures_util::future::try_join_all((0..3).map(writer)).await.unwrap().concat();
    let state = read_latest(&store).await.unwrap();
    assert!(!acknowledged.is_empty() && acknowledged.iter().all(|key| state.contains_key(key)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_writer_is_fenced_even_once_its_next_number_is_free_again() {
    let (folder, state) = (tempfile::tempdir().unwrap(), State::from([("a".into(), vec![2; 50_000])]));
    let store = open(folder.path());
    let mut stale = store.begin(Manifest::default(), &store).await.unwrap();
    let mut fresh = store.claim().await.unwrap();
    for _ in 0..2 {
        assert!(matches!(commit(&mut stale, &State::new()).await, Err(StoreError::Fenced(_))));
        commit(&mut fresh, &state).await.unwrap();
    }
    assert!(matches!(stale.end(Default::default(), Default::default(), false).await, Err(StoreError::Fenced(_))));
    assert!(read_latest(&store).await.unwrap() == state);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_outlives_its_original_and_damage_is_named() {
    let (folder, state) = (tempfile::tempdir().unwrap(), State::from([("a".into(), vec![2; 50_000])]));
    let (job, copy) = (open(folder.path()).folder("job"), open(folder.path()).folder("copy"));
    let mut log = job.begin(Manifest::default(), &job).await.unwrap();
    commit(&mut log, &state).await.unwrap();
    copy.begin(log.latest().clone(), &job).await.unwrap();
    job.clear("").await;
    assert!(read_latest(&copy).await.unwrap() == state);

    let file = files(&folder.path().join("copy/state")).remove(0);
    std::fs::File::options().write(true).open(&file).unwrap().set_len(100).unwrap();
    let error = read_latest(&copy).await.unwrap_err().to_string();
    assert!(error.contains(file.to_str().unwrap()) && error.contains("cut short"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_killed_writer_had_begun_is_removed() {
    let folder = tempfile::tempdir().unwrap();
    let (store, manifests) = (open(folder.path()).folder("job"), folder.path().join("job/manifests"));
    store.begin(Manifest::default(), &store).await.unwrap();
    std::fs::write(manifests.join("00000000000000000007#1"), "half").unwrap();
    store.claim().await.unwrap().end(Default::default(), Default::default(), false).await.unwrap();
    assert_eq!(files(&manifests).len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_written_while_the_folder_is_away_and_a_removed_file_is_noticed() {
    let (folder, state) = (tempfile::tempdir().unwrap(), State::from([("a".into(), vec![1]), ("b".into(), vec![2])]));
    let (store, [home, away]) = (open(folder.path()).folder("job"), ["job", "away"].map(|it| folder.path().join(it)));
    let mut log = store.begin(Manifest::default(), &store).await.unwrap();
    std::fs::rename(&home, &away).unwrap();
    for state in [&state, &State::new()] {
        assert!(commit(&mut log, state).await.unwrap_err().to_string().contains("folder has gone"));
    }
    std::fs::rename(&away, &home).unwrap();
    commit(&mut log, &state).await.unwrap();
    assert!(log.lost_files().await.unwrap().is_empty());
    std::fs::remove_file(home.join("state/b")).unwrap();
    assert_eq!(log.lost_files().await.unwrap(), ["b"]);
}
