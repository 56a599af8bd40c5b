//! The states and messages of a job, replayed to each client that asks and then followed.

use std::collections::VecDeque;
use std::time::{Instant, SystemTime};

use futures_util::Stream;
use futures_util::stream;
use sponge_proto::job_api::job_message::MessageImportance;
use sponge_proto::job_api::job_messages_response::Response as Entry;
use sponge_proto::job_api::{JobMessage, JobStateEvent, job_state::Enum as State};
use sponge_sdk_host::Secrets;
use tokio::sync::watch;

/// A client that is further behind than this misses messages.
const KEPT_BYTES: usize = 4 << 20;
/// Clients refuse a message of over 4 MiB. A longer one loses its middle.
const MESSAGE_BYTES: usize = 256 << 10;
/// A job may log at once what its rate allows for this many seconds.
const BURST_SECONDS: f64 = 10.0;

#[derive(Default)]
struct Log {
    /// Each entry has its number in the one order of both.
    states: Vec<(u64, JobStateEvent)>,
    messages: VecDeque<(u64, JobMessage)>,
    bytes: usize,
    next: u64,
    /// The messages from SDKs that the rate has not yet paid for, and as of when.
    owed: Option<(f64, Instant)>,
    /// Those that were dropped since that was last said, and in all.
    dropped: (u64, u64),
    failure: Option<String>,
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

pub struct Journal {
    log: watch::Sender<Log>,
    pub secrets: Secrets,
    /// The messages from SDKs that it takes in a second.
    rate: f64,
}

impl Journal {
    pub fn new(secrets: Secrets, rate: u32) -> Self {
        let journal = Self { log: watch::Sender::default(), secrets, rate: rate.into() };
        journal.enter(State::Starting);
        journal
    }

    pub fn state(&self) -> JobStateEvent {
        self.log.borrow().state()
    }

    /// Moves on to `state`, unless the job is there or further already.
    pub fn enter(&self, state: State) {
        let order = [State::Unspecified, State::Starting, State::Running, State::Draining, State::Cancelling];
        let rank = |state| order.iter().position(|each| *each == state).unwrap_or(order.len());
        self.log.send_modify(|log| {
            if rank(state) > rank(log.state().state()) {
                log.states
                    .push((log.next, JobStateEvent { state: state.into(), timestamp: Some(SystemTime::now().into()) }));
                log.next += 1;
            }
        });
    }

    /// Says what an SDK has logged, unless it logs too much.
    pub fn relay(&self, importance: MessageImportance, text: String) {
        let (now, most, mut is_taken) = (Instant::now(), self.rate * BURST_SECONDS, false);
        self.log.send_if_modified(|log| {
            let owed = log.owed.map_or(0.0, |(owed, at)| (owed - self.rate * (now - at).as_secs_f64()).max(0.0));
            // Once it drops, it waits for a second's worth, so that the log is not all notices.
            is_taken = owed + if log.dropped.0 > 0 { self.rate } else { 1.0 } <= most;
            log.owed = Some((owed + f64::from(u8::from(is_taken)), now));
            log.dropped = (log.dropped.0 + u64::from(!is_taken), log.dropped.1 + u64::from(!is_taken));
            false
        });
        if is_taken {
            self.own_up();
            self.say(importance, text);
        }
    }

    /// Says how many messages were dropped, if any were.
    pub fn own_up(&self) {
        let mut dropped = 0;
        self.log.send_if_modified(|log| {
            dropped = std::mem::take(&mut log.dropped.0);
            false
        });
        if dropped > 0 {
            let rate = self.rate;
            let text =
                format!("{dropped} log messages were dropped: the service takes {rate} a second (--max-log-rate).");
            self.say(MessageImportance::JobMessageWarning, text);
        }
    }

    pub fn dropped(&self) -> u64 {
        self.log.borrow().dropped.1
    }

    /// The error that it has ended with.
    pub fn failure(&self) -> Option<String> {
        self.log.borrow().failure.clone()
    }

    /// The messages that it still has, from that number on, each with its number.
    pub fn messages(&self, from: u64) -> Vec<(u64, JobMessage)> {
        let messages = &self.log.borrow().messages;
        messages.range(messages.partition_point(|(at, _)| *at < from)..).cloned().collect()
    }

    pub fn say(&self, importance: MessageImportance, text: String) {
        let mut text = self.secrets.hide(text);
        if text.len() > MESSAGE_BYTES {
            let middle =
                text.floor_char_boundary(MESSAGE_BYTES / 2)..text.ceil_char_boundary(text.len() - MESSAGE_BYTES / 2);
            text.replace_range(middle, "\n[...]\n");
        }
        let cost = |message: &JobMessage| message.message_text.len() + size_of::<JobMessage>();
        let time = prost_types::Timestamp::from(SystemTime::now()).to_string();
        self.log.send_modify(|log| {
            if importance == MessageImportance::JobMessageError {
                log.failure = Some(text.clone());
            }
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

    /// Whether a client is waiting for its next entry.
    pub fn is_followed(&self) -> bool {
        self.log.receiver_count() > 0
    }

    /// Everything from the start, up to and including a terminal state.
    pub fn follow(&self, with_messages: bool) -> impl Stream<Item = Entry> + use<> {
        stream::unfold(Some((self.log.subscribe(), 0)), move |cursor| async move {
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
