//! Scales one job: a controller and a fleet for each of its environments, under the job's caps.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use sponge_engine::{Functions, Load, Metrics};
use sponge_link::Workload;
use sponge_plan::{Environment, EnvironmentId};
use tokio::time::Instant;

use crate::fleet::{Bill, Fleet};
use crate::{Cloud, Controller, Decision, Function, Policy, Sample};

/// How often a function that did not answer is asked again.
const ASK_EVERY: Duration = Duration::from_secs(5);
const REPORT_EVERY: Duration = Duration::from_millis(500);
/// By default, the warm pool is enough for this many times the load of the VM.
const WARM_FOR: usize = 5;

/// The options of a job that bear on scaling.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub struct Limits {
    pub max_functions: usize,
    pub max_dollars_per_hour: f64,
    pub warm_functions: Option<usize>,
    pub recovery_deadline: f64,
}

/// What a job's user is told.
#[allow(missing_docs)]
pub enum Notice {
    News(String),
    Warning(String),
}

/// A job to scale.
pub struct Scaled {
    /// Where its functions come from.
    pub cloud: Arc<Cloud>,
    /// Each environment that offloads, with the function for it if one has answered.
    pub workloads: Vec<(EnvironmentId, Environment, Workload, Option<Function>)>,
    /// Where they join the job.
    pub functions: Arc<Functions>,
    /// Its caps.
    pub limits: Limits,
    /// The slots of its VM.
    pub slots: usize,
    /// The seconds that an element may take.
    pub latency_target: f64,
    /// Where its cost is reported.
    pub metrics: Arc<Metrics>,
    /// Where the reasons for its decisions are.
    pub tell: Box<dyn Fn(Notice) + Send + Sync>,
}

struct Scaler {
    environment: EnvironmentId,
    policy: Policy,
    controller: Controller,
    fleet: Fleet,
}

/// Runs until it is dropped, which releases every function.
pub async fn scale(mut job: Scaled) {
    let workloads = std::mem::take(&mut job.workloads);
    let mut finding: FuturesUnordered<_> = workloads.into_iter().map(|each| job.scaler(each)).collect();
    let (mut scalers, mut loads, start) = (Vec::<Scaler>::new(), job.functions.loads(), Instant::now());
    let (mut reported_at, mut offloaded, mut awaits_first) = (start, 0, true);
    loop {
        let arrivals = poll_fn(|context| {
            let ready = scalers.iter_mut().map(|scaler| scaler.fleet.poll_arrivals(context, &job.tell));
            if ready.filter(Poll::is_ready).count() > 0 { Poll::Ready(()) } else { Poll::Pending }
        });
        tokio::select! {
            Some(scaler) = finding.next() => scalers.push(scaler),
            () = arrivals => {}
            Ok(()) = loads.changed() => {
                let loads = loads.borrow_and_update();
                scalers.iter_mut().for_each(|scaler| job.decide(scaler, &loads[scaler.environment], start));
                let more = loads.first().map_or(0, |load| load.offloaded - std::mem::replace(&mut offloaded, load.offloaded));
                if more > 0 {
                    job.metrics.count("offloaded_bundles", more);
                    if std::mem::take(&mut awaits_first) {
                        (job.tell)(Notice::News("The first offloaded bundle has committed.".into()));
                    }
                }
            }
        }
        job.steer(&mut scalers);
        awaits_first |= scalers.iter().all(|scaler| scaler.fleet.open() == 0);
        if reported_at.elapsed() >= REPORT_EVERY {
            reported_at = Instant::now();
            job.report(&mut scalers);
        }
    }
}

impl Scaled {
    async fn scaler(
        &self,
        (id, environment, workload, mut found): (EnvironmentId, Environment, Workload, Option<Function>),
    ) -> Scaler {
        let mut complaint = String::new();
        let function = loop {
            if let Some(function) = found.take() {
                break function;
            }
            match self.cloud.function_for(&environment).await {
                Ok(function) => found = Some(function),
                Err(cause) => {
                    if std::mem::replace(&mut complaint, cause.to_string()) != complaint {
                        (self.tell)(Notice::Warning(format!(
                            "No function can be had, so the job goes on on its VM. {cause}"
                        )));
                    }
                    tokio::time::sleep(ASK_EVERY).await;
                }
            }
        };
        if !complaint.is_empty() {
            (self.tell)(Notice::News("Functions are available again.".into()));
        }
        let Limits { max_functions, max_dollars_per_hour, warm_functions, recovery_deadline } = self.limits;
        let most = max_functions.min(affordable(max_dollars_per_hour, &function));
        if most == 0 {
            (self.tell)(Notice::Warning(format!(
                "The job cannot offload: a function costs ${:.3} an hour, and max_dollars_per_hour is {max_dollars_per_hour}.",
                3600.0 * function.dollars_per_second
            )));
        }
        let warm = warm_functions.unwrap_or(WARM_FOR * self.slots).min(most);
        let policy = Policy { slots: self.slots, most, warm, latency_target: self.latency_target, recovery_deadline };
        let fleet = Fleet::new(self.cloud.clone(), function, Arc::new(workload), id, self.functions.clone());
        Scaler { environment: id, policy, controller: Controller::new(policy), fleet }
    }

    fn decide(&self, scaler: &mut Scaler, load: &Load, start: Instant) {
        let sample = Sample {
            now: (load.at - start).as_secs_f64(),
            work: load.work,
            elements: load.elements,
            demand: load.demand,
            backlog: load.backlog,
            lag: load.lag,
            useful: load.useful_functions,
            speed: load.function_speed,
            ready: scaler.fleet.working(),
        };
        if let Some(decision) = scaler.controller.decide(&sample) {
            let dollars = 3600.0 * decision.to as f64 * scaler.fleet.function.dollars_per_second;
            let Decision { from, to, reason } = decision;
            let step = if from == to { format!("Staying at {to}") } else { format!("Scaling from {from} to {to}") };
            (self.tell)(Notice::News(format!(
                "{step} functions: {reason}. A function is {:.2} times as fast as a slot, and these cost \
                 ${dollars:.2} an hour.",
                sample.speed
            )));
        }
    }

    /// The caps hold for all open invocations of the job together, be they starting, warming or ending.
    fn steer(&self, scalers: &mut [Scaler]) {
        for index in 0..scalers.len() {
            let others =
                || scalers.iter().enumerate().filter(|(other, _)| *other != index).map(|(_, other)| &other.fleet);
            let open: usize = others().map(Fleet::open).sum();
            let dollars: f64 =
                others().map(|fleet| 3600.0 * fleet.open() as f64 * fleet.function.dollars_per_second).sum();
            let Scaler { policy, controller, fleet, .. } = &mut scalers[index];
            let most = affordable(self.limits.max_dollars_per_hour - dollars, &fleet.function);
            fleet.steer(
                controller.target(),
                policy.warm,
                most.min(self.limits.max_functions.saturating_sub(open)),
                &self.tell,
            );
        }
    }

    fn report(&self, scalers: &mut [Scaler]) {
        for Scaler { fleet: Fleet { bill, .. }, .. } in scalers.iter_mut() {
            let (milliseconds, microdollars) = ((bill.seconds * 1e3).floor(), (bill.dollars * 1e6).floor());
            self.metrics.count("function_invocations", bill.invocations);
            self.metrics.count("function_milliseconds", milliseconds as u64);
            self.metrics.count("function_microdollars", microdollars as u64);
            *bill = Bill {
                invocations: 0,
                seconds: bill.seconds - milliseconds / 1e3,
                dollars: bill.dollars - microdollars / 1e6,
            };
        }
        let usage = scalers.iter().map(|scaler| scaler.controller.usage()).fold(0.0, f64::max);
        self.metrics.gauge("functions", scalers.iter().map(|scaler| scaler.fleet.working() as u64).sum());
        self.metrics.gauge("use_percent", (100.0 * usage).round() as u64);
    }
}

/// The invocations that may be open at once.
fn affordable(dollars_per_hour: f64, function: &Function) -> usize {
    (dollars_per_hour / (3600.0 * function.dollars_per_second)) as usize
}
