//! Gives each lane a slot. The lanes that have the same number in every task are a *column*, and share one.

use std::cmp::Reverse;

use sponge_plan::Placement;

use crate::cluster::Post;

/// The slot of each column.
pub(super) struct Columns(Vec<Option<Post>>);

impl Columns {
    pub fn new(count: usize) -> Self {
        Self(vec![None; count])
    }

    /// The lanes of a task that stays on the service's machine are in no column.
    pub fn post_of(&self, lane: usize, placement: Placement) -> Post {
        self.0[lane % self.0.len()].filter(|_| placement == Placement::Anywhere).unwrap_or(Post::home(lane))
    }

    /// Divides the columns evenly among `posts`, and moves no more of them than that takes.
    ///
    /// A source with few restrictions fills only the first lanes, so the early columns are mixed too.
    pub fn spread(&mut self, posts: &[Post]) {
        let owner = |column: &Option<Post>| posts.iter().position(|post| Some(*post) == *column);
        let mut has = vec![0; posts.len()];
        self.0.iter().filter_map(owner).for_each(|post| has[post] += 1);
        let mut fullest: Vec<_> = (0..posts.len()).collect();
        fullest.sort_by_key(|&post| Reverse(has[post]));
        let mut quota = vec![self.0.len() / posts.len(); posts.len()];
        fullest.iter().take(self.0.len() % posts.len()).for_each(|&post| quota[post] += 1);

        let mut passed = vec![0; posts.len()];
        for column in &mut self.0 {
            let from = owner(column);
            let short = (0..posts.len()).filter(|&post| has[post] < quota[post]).min_by_key(|&post| passed[post]);
            let gives = |from: usize, to: usize| {
                has[from] > quota[from] && (passed[from] == quota[from] || passed[from] > passed[to])
            };
            if let Some(to) = short.filter(|&to| from.is_none_or(|from| gives(from, to))) {
                from.into_iter().for_each(|from| has[from] -= 1);
                has[to] += 1;
                *column = Some(posts[to]);
            }
            owner(column).into_iter().for_each(|post| passed[post] += 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn posts(hosts: &[u64]) -> Vec<Post> {
        hosts.iter().flat_map(|&host| (0..2).map(move |slot| Post { host, slot })).collect()
    }

    #[test]
    fn columns_move_only_to_a_host_that_joins_or_from_one_that_leaves() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut columns, mut hosts) = (Columns::new(rng.usize(1..70)), vec![0]);
            columns.spread(&posts(&hosts));
            for next in 1..20 {
                let before = columns.0.clone();
                let changed = match hosts.len() > 1 && rng.bool() {
                    true => hosts.remove(rng.usize(1..hosts.len())),
                    false => *hosts.push_mut(next),
                };
                columns.spread(&posts(&hosts));
                for (from, to) in before.iter().flatten().zip(columns.0.iter().flatten()) {
                    assert!(from == to || from.host == changed || to.host == changed, "seed {seed}");
                }
                let count = |post: &Post| columns.0.iter().filter(|column| **column == Some(*post)).count();
                let counts: Vec<_> = posts(&hosts).iter().map(count).collect();
                assert_eq!(counts.iter().sum::<usize>(), columns.0.len(), "seed {seed}");
                assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "seed {seed}");
            }
        }
    }

    #[test]
    fn a_new_host_gets_some_of_the_first_lanes() {
        let mut columns = Columns::new(16);
        columns.spread(&posts(&[0]));
        columns.spread(&posts(&[1, 0]));
        let hosts = |placement| Vec::from_iter((0..4).map(|lane| columns.post_of(lane, placement).host));
        assert_eq!(hosts(Placement::Anywhere), [0, 0, 1, 1]);
        assert_eq!(hosts(Placement::Service), [0; 4]);
    }
}
