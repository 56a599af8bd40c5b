//! Seeded histories of a job whose workers only answer.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use sponge_exchange::Member;
use sponge_progress::WorkerId;
use sponge_proto::control::command::Kind as Command;
use sponge_proto::control::{Mode, ProbeReply};
use tokio::time::Instant;

use super::{Action, CheckpointSchedule, Coordinator, Input, MOST_PREPARATIONS, Membership, PauseTerms};

/// What the rest of the world knows of a job.
#[derive(Default)]
struct World {
    /// By worker, its answers that are on their way, each with its epoch.
    answers: BTreeMap<WorkerId, VecDeque<(u64, Input)>>,
    modes: BTreeMap<WorkerId, Mode>,
    /// The workers that have begun a checkpoint that is not stored.
    in_checkpoint: BTreeSet<WorkerId>,
    running: Vec<WorkerId>,
    is_writing: bool,
    is_paused: bool,
    stored: usize,
}

impl World {
    fn perform(&mut self, action: Action, epoch: u64) {
        match action {
            Action::Send(worker, command) => self.answer(worker, command, epoch),
            Action::Release(worker) => {
                drop((self.answers.remove(&worker), self.modes.remove(&worker), self.in_checkpoint.remove(&worker)))
            }
            Action::Started(workers) => self.running = workers,
            Action::RollBack(_) => assert!(!self.is_writing && !self.is_paused),
            Action::Write { .. } => assert!(!std::mem::replace(&mut self.is_writing, true)),
            Action::Stored { .. } => self.stored += 1,
            Action::Paused => {
                assert!(
                    !self.is_writing
                        && self.in_checkpoint.is_empty()
                        && self.modes.values().all(|mode| *mode == Mode::Stopped)
                );
                self.is_paused = true;
            }
            Action::End => panic!("no worker has finished"),
        }
    }

    fn answer(&mut self, worker: WorkerId, command: Command, epoch: u64) {
        let answer = match command {
            Command::Start(_) | Command::Rescale(_) => {
                let was_in_checkpoint = self.in_checkpoint.remove(&worker);
                let mode = self.modes.insert(worker, Mode::Running);
                assert!(matches!(command, Command::Start(_)) || (mode == Some(Mode::Stopped) && !was_in_checkpoint));
                Input::Running(worker)
            }
            Command::Checkpoint(_) => {
                assert!(!self.is_paused && self.in_checkpoint.insert(worker));
                Input::Snapshot(worker)
            }
            Command::Probe(id) => {
                let reply =
                    ProbeReply { id, is_quiet: true, has_finalized: true, can_hand_over: true, ..Default::default() };
                Input::ProbeReply(worker, reply)
            }
            Command::SetMode(order) => {
                self.modes.insert(worker, order.mode());
                return;
            }
            Command::CheckpointComplete(_) => {
                self.in_checkpoint.remove(&worker);
                return;
            }
            _ => return,
        };
        self.answers.entry(worker).or_default().push_back((epoch, answer));
    }
}

#[test]
fn whatever_happens_the_job_runs_on_the_workers_that_stay_and_checkpoints() {
    for seed in 0..200 {
        let (mut rng, mut now, mut world) = (fastrand::Rng::with_seed(seed), Instant::now(), World::default());
        let schedule = CheckpointSchedule::new(Duration::from_millis(100), Duration::from_secs(1), now);
        let mut coordinator = Coordinator::new(Membership::new(2, None), Some(schedule));
        let (mut staying, mut has_pause) = (Vec::new(), false);
        for step in 1..3000 {
            now += Duration::from_millis(3);
            let input = match if step < 2000 { rng.u32(..200) } else { u32::MAX } {
                0..3 => Some(Input::Ready(Member {
                    id: *staying.push_mut(WorkerId(step)),
                    slots: 2,
                    keyed_slots: 0,
                    address: String::new(),
                })),
                3 if !staying.is_empty() => Some(Input::Leaving(staying.remove(rng.usize(..staying.len())))),
                4 if !staying.is_empty() && rng.bool() => {
                    Some(Input::Lost(staying.remove(rng.usize(..staying.len())), "lost".into()))
                }
                5 if !std::mem::replace(&mut has_pause, true) => Some(Input::Pause(PauseTerms {
                    is_urgent: rng.bool(),
                    patience: Duration::from_secs(rng.u64(..10)),
                })),
                6 | u32::MAX if std::mem::take(&mut has_pause) => {
                    world.is_paused = false;
                    Some(Input::Resume)
                }
                _ if rng.bool() && std::mem::take(&mut world.is_writing) => Some(Input::Written),
                _ => {
                    let waiting = Vec::from_iter(world.answers.values_mut().filter(|answers| !answers.is_empty()));
                    let answer = rng.choice(waiting).and_then(VecDeque::pop_front);
                    answer.filter(|(epoch, _)| *epoch == coordinator.epoch()).map(|(_, input)| input)
                }
            };
            world.stored *= usize::from(step != 2500);
            input.into_iter().for_each(|input| coordinator.on(input, now));
            coordinator.poll(now).unwrap();
            for action in coordinator.take_actions() {
                world.perform(action, coordinator.epoch());
            }
        }
        assert_eq!(world.running[1..], staying, "seed {seed}");
        assert!(world.stored > 0 && world.modes.values().all(|mode| *mode == Mode::Running), "seed {seed}");
    }
}

#[test]
fn sources_stop_for_a_pause_only_after_a_quick_checkpoint_or_several_slow_ones() {
    let checkpoints_before_stop = |is_urgent, seconds: &[u64]| {
        let mut now = Instant::now();
        let schedule = CheckpointSchedule::new(Duration::from_secs(1000), Duration::from_secs(1), now);
        let mut coordinator = Coordinator::new(Membership::new(2, None), Some(schedule));
        coordinator.poll(now).unwrap();
        coordinator.on(Input::Running(WorkerId::EMBEDDED), now);
        coordinator.on(Input::Pause(PauseTerms { is_urgent, patience: Duration::from_secs(10) }), now);
        seconds.iter().position(|&took| {
            coordinator.poll(now).unwrap();
            let stops =
                |it: &Action| matches!(it, Action::Send(_, Command::SetMode(to)) if to.mode() == Mode::Settling);
            let has_stopped = coordinator.take_actions().iter().any(stops);
            now += Duration::from_secs(took);
            coordinator.on(Input::Snapshot(WorkerId::EMBEDDED), now);
            coordinator.on(Input::Written, now);
            has_stopped
        })
    };
    assert_eq!(checkpoints_before_stop(true, &[30; 9]), Some(0));
    assert_eq!(checkpoints_before_stop(false, &[0, 0]), Some(1));
    assert_eq!(checkpoints_before_stop(false, &[10, 3, 0, 0]), Some(3));
    assert_eq!(checkpoints_before_stop(false, &[1; 9]), Some(MOST_PREPARATIONS));
    assert_eq!(checkpoints_before_stop(false, &[30; 9]), Some(1));
}

#[test]
fn workers_that_are_lost_together_count_once_and_one_loss_after_another_fails_the_job() {
    let now = Instant::now();
    let lose_all = |is_running_between: bool| {
        let schedule = CheckpointSchedule::new(Duration::from_secs(10), Duration::from_secs(1), now);
        let mut coordinator = Coordinator::new(Membership::new(2, None), Some(schedule));
        for id in (1..30).map(WorkerId) {
            coordinator.on(Input::Ready(Member { id, slots: 2, keyed_slots: 0, address: String::new() }), now);
        }
        (1..30).try_for_each(|lost| {
            coordinator.poll(now)?;
            for id in (0..30).filter(|_| is_running_between) {
                coordinator.on(Input::Running(WorkerId(id)), now);
            }
            coordinator.poll(now)?;
            coordinator.on(Input::Lost(WorkerId(lost), "It is lost".into()), now);
            Ok::<_, sponge_operator::JobError>(())
        })
    };
    assert!(lose_all(false).is_ok());
    assert!(lose_all(true).unwrap_err().to_string().contains("10 times"));
}
