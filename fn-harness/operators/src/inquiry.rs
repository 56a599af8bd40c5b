//! Questions to an SDK that may outlast the step that has asked them.
//!
//! A snapshot waits for the running step of a group or a gate, and the answers come from the user's code, which may hang.
//! So a step that is asked to end does so without them. They are still being worked out, and a later step takes them.

use std::sync::Arc;
use std::time::Duration;

use sponge_coders::{DecodeError, Reader};
use sponge_operator::{JobError, Step};
use sponge_plan::Function;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::context::TaskContext;
use crate::effect::Questions;
use crate::lease::Success;

/// A step that is asked to end first gives the SDK this long, or twice what its last answers took.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

struct Answered<A> {
    answers: Vec<A>,
    bundles: Vec<Success>,
    took: Duration,
}

struct Open<S, A> {
    subjects: Vec<S>,
    asked_at: Instant,
    asking: AbortOnDropHandle<Result<Answered<A>, JobError>>,
}

/// Asks about one list of subjects `S` at a time, and gets an answer `A` for each.
pub(crate) struct Inquiry<S, A> {
    task: Arc<TaskContext>,
    patience: Duration,
    open: Option<Open<S, A>>,
}

impl<S, A: Send + 'static> Inquiry<S, A> {
    pub fn new(task: &Arc<TaskContext>) -> Self {
        Self { task: task.clone(), patience: LEAST_PATIENCE, open: None }
    }

    /// Asks `function` the question that `write` makes of each subject. The last answers must have been taken.
    pub fn ask(
        &mut self,
        step: &Step,
        function: &Arc<Function>,
        subjects: Vec<S>,
        write: impl Fn(&S, &mut Vec<u8>),
        read: impl Fn(&mut Reader<'_>) -> Result<A, DecodeError> + Send + Sync + 'static,
    ) {
        debug_assert!(self.open.is_none() && !subjects.is_empty());
        let mut questions = Questions::default();
        for subject in &subjects {
            questions.add(|out| write(subject, out));
        }
        let (task, function) = (self.task.clone(), function.clone());
        let (route, health, asked_at) = (step.route.clone(), step.health, Instant::now());
        let asking = tokio::spawn(async move {
            let (answers, bundles) = questions.ask(&task, route, health, &function, read).await?;
            Ok(Answered { answers, bundles, took: asked_at.elapsed() })
        });
        self.open = Some(Open { subjects, asked_at, asking: AbortOnDropHandle::new(asking) });
    }

    /// Waits for the answers, of which there are none if nothing was asked. `None` if `step` has to end without them.
    pub async fn answers(&mut self, step: &mut Step) -> Result<Option<Vec<(S, A)>>, JobError> {
        let Some(mut open) = self.open.take() else { return Ok(Some(Vec::new())) };
        let (wanted, patient_until) = (step.sharing.wanted.clone(), open.asked_at + self.patience);
        let has_to_end = async {
            wanted.notified().await;
            // The request also holds for the step's next questions.
            wanted.notify_one();
            sleep_until(patient_until).await;
        };
        let Answered { answers, bundles, took } = tokio::select! {
            biased;
            answered = &mut open.asking => answered??,
            () = has_to_end => {
                self.open = Some(open);
                return Ok(None);
            }
        };
        self.patience = LEAST_PATIENCE.max(2 * took);
        for bundle in bundles {
            bundle.commit(&self.task, step);
        }
        Ok(Some(open.subjects.into_iter().zip(answers).collect()))
    }
}
