//! A set of places on a circle, in which the next one is found at once.

const WORD: usize = u64::BITS as usize;
pub(crate) const SIZE: usize = WORD * WORD;

pub(crate) struct Ring {
    words: [u64; WORD],
    /// A bit for each word that has any.
    summary: u64,
}

impl Default for Ring {
    fn default() -> Self {
        Self { words: [0; WORD], summary: 0 }
    }
}

impl Ring {
    pub fn insert(&mut self, place: usize) {
        self.words[place / WORD] |= 1 << (place % WORD);
        self.summary |= 1 << (place / WORD);
    }

    pub fn remove(&mut self, place: usize) {
        let word = &mut self.words[place / WORD];
        *word &= !(1 << (place % WORD));
        self.summary &= !(u64::from(*word == 0) << (place / WORD));
    }

    /// The first that is met on the way round from `start`.
    pub fn first_from(&self, start: usize) -> Option<usize> {
        if self.summary == 0 {
            return None;
        }
        if let near @ 1.. = self.words[start / WORD] >> (start % WORD) {
            return Some(start + near.trailing_zeros() as usize);
        }
        let next = start / WORD + 1;
        let word = (next + self.summary.rotate_right(next as u32).trailing_zeros() as usize) % WORD;
        Some(word * WORD + self.words[word].trailing_zeros() as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_is_the_nearest_ahead() {
        let (mut ring, mut places, mut rng) = (Ring::default(), Vec::new(), fastrand::Rng::with_seed(0));
        for _ in 0..20_000 {
            let (place, start) = (rng.usize(..SIZE), rng.usize(..SIZE));
            if rng.usize(..4) < places.len() {
                ring.remove(places.swap_remove(rng.usize(..places.len())));
            } else if !places.contains(&place) {
                ring.insert(place);
                places.push(place);
            }
            assert_eq!(ring.first_from(start), places.iter().copied().min_by_key(|it| (it + SIZE - start) % SIZE));
        }
    }
}
