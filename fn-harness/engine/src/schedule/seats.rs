//! Who is running what on which VM, and so where there is room for another step.

use std::collections::BTreeMap;
use std::sync::Arc;

use sponge_plan::{EnvironmentId, Placement};

use crate::cluster::{COORDINATOR, HostId, Node, Post};
use crate::context::JobContext;
use crate::sites::Site;

/// What a step occupies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    /// A thread of the runner.
    Runner(Post),
    /// Half a slot of an executor: bundles that wait for round trips run two to a slot.
    Shared(EnvironmentId, Post),
    /// The same, for a bundle that computes without pause. No two of these share a slot.
    Bulk(EnvironmentId, Post),
    /// Nothing. A source may wait for data, and must not keep its consumers from running.
    Free(Post),
    /// One of the bookings of a function, which its site counts.
    Function,
}

impl Claim {
    /// Where its step runs. The coordinator serves the functions.
    pub fn post(self) -> Post {
        match self {
            Self::Runner(post) | Self::Shared(_, post) | Self::Bulk(_, post) | Self::Free(post) => post,
            Self::Function => Post::home(0),
        }
    }
}

#[derive(Default, Clone, Copy)]
struct Load {
    all: usize,
    bulk: usize,
}

pub(super) struct Host {
    /// `None` for the coordinator.
    pub node: Option<Arc<Node>>,
    pub slots: usize,
    /// It is given no new work, but for that of the lanes whose state it still has.
    pub is_leaving: bool,
    /// By environment.
    pub sites: Vec<Vec<Arc<Site>>>,
    loads: Vec<Vec<Load>>,
    free_threads: usize,
}

impl Host {
    fn new(node: Option<Arc<Node>>, slots: usize, sites: Vec<Vec<Arc<Site>>>) -> Self {
        let loads = sites.iter().map(|sites| vec![Load::default(); sites.len()]).collect();
        Self { node, slots, is_leaving: false, sites, loads, free_threads: slots }
    }
}

pub(super) struct Seats {
    pub hosts: BTreeMap<HostId, Host>,
}

impl Seats {
    pub fn new(shared: &JobContext) -> Self {
        Self { hosts: [(COORDINATOR, Host::new(None, shared.job.settings.slots, shared.sites.clone()))].into() }
    }

    pub fn add(&mut self, node: Arc<Node>) {
        let (host, slots) = (node.id, node.offer.slots);
        let sites = |environment| (0..slots).map(|slot| Site::at(environment, Post { host, slot })).collect();
        let sites = (0..self.hosts[&COORDINATOR].sites.len()).map(sites).collect();
        self.hosts.insert(host, Host::new(Some(node), slots, sites));
    }

    /// The hosts that take work. The coordinator has its loop to run, so it comes last.
    pub fn staying(&self) -> impl Iterator<Item = (HostId, &Host)> {
        self.hosts.iter().rev().filter(|(_, host)| !host.is_leaving).map(|(id, host)| (*id, host))
    }

    pub fn slots(&self) -> usize {
        self.staying().map(|(_, host)| host.slots).sum()
    }

    /// The slots of the workers that take work.
    pub fn far_sites(&self, environment: EnvironmentId) -> impl Iterator<Item = &Arc<Site>> {
        self.staying().filter(|(_, host)| host.node.is_some()).flat_map(move |(_, host)| &host.sites[environment])
    }

    pub fn node(&self, post: Post) -> Option<&Arc<Node>> {
        self.hosts[&post.host].node.as_ref()
    }

    pub fn site(&self, environment: EnvironmentId, post: Post) -> &Arc<Site> {
        let sites = &self.hosts[&post.host].sites[environment];
        &sites[post.slot % sites.len()]
    }

    fn load(&self, environment: EnvironmentId, post: Post) -> Load {
        let loads = &self.hosts[&post.host].loads[environment];
        loads[post.slot % loads.len()]
    }

    pub fn runner(&self, post: Post) -> Option<Claim> {
        (self.hosts[&post.host].free_threads > 0).then_some(Claim::Runner(post))
    }

    /// Room with the executor of one slot.
    pub fn pinned(&self, environment: EnvironmentId, post: Post) -> Option<Claim> {
        let has_room = self.load(environment, post).all < 2 * self.site(environment, post).slots();
        has_room.then_some(Claim::Shared(environment, post))
    }

    /// Room with any warm executor, best on the host `near`. Failing that, it warms another up for next time.
    pub fn any(&self, environment: EnvironmentId, placement: Placement, near: Option<HostId>) -> Option<Claim> {
        let has_room = |&post: &Post| {
            let (load, slots) = (self.load(environment, post), self.site(environment, post).slots());
            load.bulk < slots && load.all < 2 * slots
        };
        let hosts = self.staying().filter(|(host, _)| placement == Placement::Anywhere || *host == COORDINATOR);
        let posts = hosts.flat_map(|(host, it)| (0..it.sites[environment].len()).map(move |slot| Post { host, slot }));
        let (warm, cold): (Vec<_>, Vec<_>) = posts.partition(|&post| self.site(environment, post).is_warm());
        // With none warm, a bundle waits for the first, and learns why if that never starts.
        let post = if warm.is_empty() {
            Some(Post::home(0)).filter(has_room)
        } else {
            let rank = |&post: &Post| (Some(post.host) != near, self.load(environment, post).all);
            warm.iter().copied().filter(has_room).min_by_key(rank)
        };
        if let Some(&next) = cold.first().filter(|_| post.is_none() && !warm.is_empty()) {
            self.site(environment, next).warm_up();
        }
        post.map(|post| Claim::Bulk(environment, post))
    }

    /// The steps that already share each slot of the executor that `claim` is for, and its busy share lately.
    pub fn pressure(&self, claim: Claim) -> f64 {
        let (Claim::Shared(environment, post) | Claim::Bulk(environment, post)) = claim else { return 0.0 };
        let site = self.site(environment, post);
        self.load(environment, post).all as f64 / site.slots() as f64 + site.usage()
    }

    pub fn occupy(&mut self, claim: Claim) {
        self.adjust(claim, 1);
    }

    pub fn vacate(&mut self, claim: Claim) {
        self.adjust(claim, -1);
    }

    fn adjust(&mut self, claim: Claim, by: isize) {
        let Some(host) = self.hosts.get_mut(&claim.post().host) else { return };
        match claim {
            Claim::Free(_) | Claim::Function => {}
            Claim::Runner(_) => host.free_threads = host.free_threads.wrapping_add_signed(-by),
            Claim::Shared(environment, post) | Claim::Bulk(environment, post) => {
                let seat = post.slot % host.loads[environment].len();
                let load = &mut host.loads[environment][seat];
                load.all = load.all.wrapping_add_signed(by);
                load.bulk = load.bulk.wrapping_add_signed(if matches!(claim, Claim::Bulk(..)) { by } else { 0 });
            }
        }
    }
}
