//! Following references to their end.

use foldhash::HashSet;
use std::hash::Hash;

/// `start` and all that `next` leads to from there, each once, nearest first.
pub(crate) fn closure<T: Copy + Eq + Hash, I: IntoIterator<Item = T>>(
    start: impl IntoIterator<Item = T>,
    mut next: impl FnMut(T) -> I,
) -> Vec<T> {
    let mut seen = HashSet::default();
    let mut reached: Vec<_> = start.into_iter().filter(|node| seen.insert(*node)).collect();
    let mut followed = 0;
    while let Some(&node) = reached.get(followed) {
        reached.extend(next(node).into_iter().filter(|node| seen.insert(*node)));
        followed += 1;
    }
    reached
}

#[test]
fn a_cycle_ends_and_the_nearest_come_first() {
    let edges = [vec![2, 1], vec![3], vec![0], vec![1], vec![0]];
    assert_eq!(closure([0, 0], |node: usize| edges[node].clone()), [0, 2, 1, 3]);
}
