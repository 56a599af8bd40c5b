//! The states and messages of a job, replayed to each client that asks and then followed.

use std::collections::VecDeque;
use std::time::SystemTime;

use futures_util::Stream;
use futures_util::stream;
use sponge_proto::job_api::job_message::MessageImportance;
use sponge_proto::job_api::job_messages_response::Response as Entry;
use sponge_proto::job_api::{JobMessage, JobStateEvent, job_state::Enum as State};
use tokio::sync::watch;

/// A client that is further behind than this misses messages.
const KEPT_BYTES: usize = 4 << 20;
/// Clients refuse a message of over 4 MiB. A longer one loses its middle.
const MESSAGE_BYTES: usize = 256 << 10;

#[derive(Default)]
struct Log {
    /// Each entry has its number in the one order of both.
    states: Vec<(u64, JobStateEvent)>,
    messages: VecDeque<(u64, JobMessage)>,
    bytes: usize,
    next: u64,
}

impl Log {
    fn state(&self) -> JobStateEvent {
        self.states.last().map(|(_, event)| *event).unwrap_or_default()
    }

    fn first_from(&self, number: u64, with_messages: bool) -> Option<(u64, Entry)> {
        let state = self.states.iter().find(|(at, _)| *at >= number);
        let message = self.messages.get(self.messages.partition_point(|(at, _)| *at < number));
        match message.filter(|(at, _)| with_messages && state.is_none_or(|(state_at, _)| at < state_at)) {
            Some((at, message)) => Some((*at, Entry::MessageResponse(message.clone()))),
            None => state.map(|(at, event)| (*at, Entry::StateResponse(*event))),
        }
    }
}

pub fn is_terminal(state: State) -> bool {
    matches!(state, State::Done | State::Failed | State::Cancelled | State::Drained | State::Updated)
}

pub struct Journal(watch::Sender<Log>);

impl Journal {
    pub fn new() -> Self {
        let journal = Self(watch::Sender::default());
        journal.enter(State::Starting);
        journal
    }

    pub fn state(&self) -> JobStateEvent {
        self.0.borrow().state()
    }

    /// Moves on to `state`, unless the job is there or further already.
    pub fn enter(&self, state: State) {
        let order = [State::Unspecified, State::Starting, State::Running, State::Draining, State::Cancelling];
        let rank = |state| order.iter().position(|each| *each == state).unwrap_or(order.len());
        self.0.send_modify(|log| {
            if rank(state) > rank(log.state().state()) {
                log.states
                    .push((log.next, JobStateEvent { state: state.into(), timestamp: Some(SystemTime::now().into()) }));
                log.next += 1;
            }
        });
    }

    pub fn say(&self, importance: MessageImportance, mut text: String) {
        if text.len() > MESSAGE_BYTES {
            let middle =
                text.floor_char_boundary(MESSAGE_BYTES / 2)..text.ceil_char_boundary(text.len() - MESSAGE_BYTES / 2);
            text.replace_range(middle, "\n[...]\n");
        }
        let cost = |message: &JobMessage| message.message_text.len() + size_of::<JobMessage>();
        let time = prost_types::Timestamp::from(SystemTime::now()).to_string();
        self.0.send_modify(|log| {
            let message = JobMessage {
                message_id: log.next.to_string(),
                time,
                importance: importance.into(),
                message_text: text,
            };
            log.bytes += cost(&message);
            log.messages.push_back((log.next, message));
            log.next += 1;
            while log.bytes > KEPT_BYTES
                && let Some((_, oldest)) = log.messages.pop_front()
            {
                log.bytes -= cost(&oldest);
            }
        });
    }

    /// Everything from the start, up to and including a terminal state.
    pub fn follow(&self, with_messages: bool) -> impl Stream<Item = Entry> + use<> {
        stream::unfold(Some((self.0.subscribe(), 0)), move |cursor| async move {
            let (mut log, from) = cursor?;
            let mut found = None;
            let has_more = |log: &Log| {
                found = log.first_from(from, with_messages);
                found.is_some()
            };
            drop(log.wait_for(has_more).await.ok()?);
            let (number, entry) = found?;
            let is_last = matches!(&entry, Entry::StateResponse(event) if is_terminal(event.state()));
            Some((entry, (!is_last).then_some((log, number + 1))))
        })
    }
}
