//! Solves the counter constraints: a backtracking search for one assignment for each event.

use super::assignment::Assignment;
use crate::pmu::Counter;

/// Ends a hopeless search among many events that compete for the same extra MSRs.
const MAX_STEPS: u32 = 20_000;

/// One assignment from each list, such that none conflicts with another or with one of `taken`.
pub(super) fn assign(candidates: &[&[Assignment]], taken: &[Assignment]) -> Option<Vec<Assignment>> {
    let mut order: Vec<usize> = (0..candidates.len()).collect();
    order.sort_by_key(|&index| search_rank(candidates[index]));
    let ordered: Vec<&[Assignment]> = order.iter().map(|&index| candidates[index]).collect();
    let (mut chosen, mut steps_left) = (taken.to_vec(), MAX_STEPS);
    if !search(&ordered, &mut chosen, &mut steps_left) {
        return None;
    }
    let mut found: Vec<_> = order.into_iter().zip(chosen.split_off(taken.len())).collect();
    found.sort_by_key(|(index, _)| *index);
    Some(found.into_iter().map(|(_, assignment)| assignment).collect())
}

/// Puts the most constrained events first, beginning with those that need more than one counter's
/// registers. The rest is a bipartite matching, for which [`has_matching`] prevents backtracking.
fn search_rank(candidates: &[Assignment]) -> (bool, usize) {
    let needs_only_a_counter =
        candidates.iter().all(|one| one.extra.is_none() && one.paired.is_none() && !one.event.bits.alone);
    let prefers_fixed = candidates.len() > 1 && candidates[0].is_fixed();
    (needs_only_a_counter, candidates.len() - usize::from(prefers_fixed))
}

fn search(remaining: &[&[Assignment]], chosen: &mut Vec<Assignment>, steps_left: &mut u32) -> bool {
    let Some((candidates, rest)) = remaining.split_first() else { return true };
    if *steps_left == 0 || !rest.is_empty() && !has_matching(remaining, chosen) {
        return false;
    }
    *steps_left -= 1;
    for candidate in *candidates {
        if !chosen.iter().any(|other| candidate.conflicts_with(other)) {
            chosen.push(*candidate);
            if search(rest, chosen, steps_left) {
                return true;
            }
            chosen.pop();
        }
    }
    false
}

/// Whether each remaining event can still have a counter to itself.
fn has_matching(remaining: &[&[Assignment]], chosen: &[Assignment]) -> bool {
    let is_possible = |candidate: &&Assignment| !chosen.iter().any(|other| candidate.conflicts_with(other));
    let counters = |candidates: &&[Assignment]| candidates.iter().filter(is_possible).map(|one| one.counter).collect();
    let allowed: Vec<Vec<Counter>> = remaining.iter().map(counters).collect();
    let mut matching = Vec::new();
    (0..allowed.len()).all(|event| augment(event, &allowed, &mut matching, &mut Vec::new()))
}

/// Adds `event` to `matching` along an augmenting path, which moves other events if it must.
fn augment(
    event: usize,
    allowed: &[Vec<Counter>],
    matching: &mut Vec<(Counter, usize)>,
    tried: &mut Vec<Counter>,
) -> bool {
    for &counter in &allowed[event] {
        if tried.contains(&counter) {
            continue;
        }
        tried.push(counter);
        match matching.iter().position(|(taken, _)| *taken == counter) {
            None => matching.push((counter, event)),
            Some(at) if augment(matching[at].1, allowed, matching, tried) => matching[at].1 = event,
            Some(_) => continue,
        }
        return true;
    }
    false
}
