//! Runs bundles of native stages in this process.

mod bundle;
mod program;
mod source;
mod windows;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use sponge_plan::Function;
use sponge_rows::Permanent;
use sponge_sdk_host::{Bundle, BundleError, Command, Event, Executor, Session};
use tokio::sync::mpsc;

use self::program::Program;
use self::source::Cursor;
use crate::catalog::Catalog;
use crate::threads::{describe_panic, with_deep_stack};

/// The executor for a native environment of one job.
pub fn executor(catalog: &'static Catalog, slots: usize) -> Arc<dyn Executor> {
    Arc::new(Native { slots, programs: Arc::new(Programs { catalog, compiled: Mutex::default() }) })
}

struct Programs {
    catalog: &'static Catalog,
    /// By the id of their descriptor.
    compiled: Mutex<HashMap<String, Arc<Program>>>,
}

impl Programs {
    fn of(&self, function: &Function) -> Result<Arc<Program>> {
        let (mut programs, id) = (self.compiled.lock(), &function.descriptor.id);
        if !programs.contains_key(id) {
            programs.insert(id.clone(), with_deep_stack(|| Program::compile(self.catalog, function))?.into());
        }
        Ok(programs[id].clone())
    }
}

struct Native {
    slots: usize,
    programs: Arc<Programs>,
}

impl Executor for Native {
    fn slots(&self) -> usize {
        self.slots
    }

    fn is_warm(&self) -> bool {
        true
    }

    fn warm_up(&self) {}

    fn start(&self, bundle: Bundle) -> Session {
        let ((report, events), (commands, orders)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        tokio::spawn(drive(self.programs.clone(), bundle, report, orders));
        Session { events, commands }
    }
}

async fn drive(
    programs: Arc<Programs>,
    bundle: Bundle,
    report: mpsc::UnboundedSender<Event>,
    mut commands: mpsc::UnboundedReceiver<Command>,
) {
    let cursor = Arc::new(Cursor::default());
    let (events, shared) = (report.clone(), cursor.clone());
    let mut running = tokio::task::spawn_blocking(move || {
        let program = programs.of(&bundle.function)?;
        bundle::run(&program, bundle, &shared, &events)
    });
    let finished = loop {
        tokio::select! {
            finished = &mut running => break finished,
            command = commands.recv() => match command {
                Some(Command::Split { fraction, .. }) => drop(report.send(Event::Split(cursor.split(fraction)))),
                Some(_) => {}
                // The bundle stops when it next emits.
                None => return,
            }
        }
    };
    let (outcome, finalizers) = match flatten(finished) {
        Ok(done) => done,
        Err(error) => return drop(report.send(Event::Finished(Err(error)))),
    };
    let _ = report.send(Event::Finished(Ok(outcome)));
    while let Some(command) = commands.recv().await {
        if let Command::Finalize = command {
            let done = tokio::task::spawn_blocking(|| finalizers.into_iter().try_for_each(|finalize| finalize())).await;
            return drop(report.send(Event::Finalized(flatten(done))));
        }
    }
}

fn flatten<T>(joined: Result<Result<T>, tokio::task::JoinError>) -> Result<T, BundleError> {
    let outcome = joined.unwrap_or_else(|error| Err(error.try_into_panic().map_or_else(Into::into, describe_panic)));
    outcome.map_err(|error| match error.is::<Permanent>() {
        true => BundleError::Fatal(format!("{error:#}")),
        false => BundleError::Failed(format!("{error:#}")),
    })
}
