//! Finds the earlier rules that match every request of a later one, without comparing all pairs.

use foldhash::HashMap;

use super::constraint::{Constraint, Dimension, Term};

/// Bounds the time for one lookup. Further rules under one key are not compared.
const MAX_CANDIDATES_PER_KEY: usize = 64;

/// Each rule is indexed under the terms of one of its constraints, which any rule that it covers must share.
#[derive(Default)]
pub struct CoverageIndex<'m> {
    rules: Vec<(String, Vec<Constraint<'m>>)>,
    tables: HashMap<Dimension<'m>, Table>,
    /// The first rule that matches every request.
    catch_all: Option<usize>,
}

#[derive(Default)]
struct Table {
    rules_by_key: HashMap<String, Vec<usize>>,
    start_lengths: Vec<usize>,
}

/// A constraint, or one of its terms.
type Requirement<'c, 'm> = (&'c Dimension<'m>, &'c [Term<'m>]);

impl<'m> CoverageIndex<'m> {
    /// `label` names the rule in messages.
    pub fn insert(&mut self, label: String, constraints: Vec<Constraint<'m>>) {
        let rule_index = self.rules.len();
        let count_neighbors = |constraint: &&Constraint<'m>| {
            let table = self.tables.get(&constraint.dimension);
            let lists =
                constraint.terms.iter().filter_map(|term| table?.rules_by_key.get(&term.start));
            lists.map(Vec::len).max().unwrap_or(0)
        };
        match constraints.iter().min_by_key(count_neighbors) {
            Some(constraint) => {
                let table = self.tables.entry(constraint.dimension.clone()).or_default();
                constraint.terms.iter().for_each(|term| table.insert(term, rule_index));
            }
            None => self.catch_all = self.catch_all.or(Some(rule_index)),
        }
        self.rules.push((label, constraints));
    }

    /// If the indexed rules match every request that satisfies all `constraints`, returns their labels.
    pub fn find_cover<'c>(
        &self,
        constraints: impl Iterator<Item = &'c Constraint<'m>>,
    ) -> Option<String>
    where
        'm: 'c,
    {
        let mut requirements = Vec::from_iter(
            constraints.map(|constraint| (&constraint.dimension, constraint.terms.as_slice())),
        );
        let mut rule_indexes = match self.find_rule(&requirements) {
            Some(rule_index) => vec![rule_index],
            None => (0..requirements.len())
                .find_map(|index| self.find_rule_for_each_term(&mut requirements, index))?,
        };
        rule_indexes.sort_unstable();
        rule_indexes.dedup();
        let labels =
            rule_indexes.iter().filter_map(|index| Some(self.rules.get(*index)?.0.as_str()));
        Some(Vec::from_iter(labels).join(" and "))
    }

    /// Covers the list at `index` item by item, since each item may belong to another rule.
    fn find_rule_for_each_term(
        &self,
        requirements: &mut [Requirement<'_, 'm>],
        index: usize,
    ) -> Option<Vec<usize>> {
        let terms =
            requirements.get(index).map(|(_, terms)| *terms).filter(|terms| terms.len() > 1)?;
        let rule_indexes = terms.chunks(1).map(|term| {
            requirements.get_mut(index)?.1 = term;
            self.find_rule(requirements)
        });
        let rule_indexes = rule_indexes.collect();
        requirements.get_mut(index)?.1 = terms;
        rule_indexes
    }

    fn find_rule(&self, requirements: &[Requirement<'_, 'm>]) -> Option<usize> {
        let is_implied = |constraint: &Constraint| {
            requirements.iter().any(|(dimension, terms)| {
                **dimension == constraint.dimension
                    && terms.iter().all(|term| constraint.includes(term))
            })
        };
        let mut candidates = requirements
            .iter()
            .filter_map(|(dimension, terms)| {
                Some(self.tables.get(*dimension)?.list_candidates(terms.first()?))
            })
            .flatten();
        self.catch_all.or_else(|| {
            candidates.find(|index| {
                self.rules
                    .get(*index)
                    .is_some_and(|(_, constraints)| constraints.iter().all(is_implied))
            })
        })
    }
}

impl Table {
    fn insert(&mut self, term: &Term, rule_index: usize) {
        if !self.start_lengths.contains(&term.start.len()) {
            self.start_lengths.push(term.start.len());
        }
        for key in term.format_pattern().into_iter().chain([term.start.clone()]) {
            let rule_indexes = self.rules_by_key.entry(key).or_default();
            if rule_indexes.last() != Some(&rule_index) {
                rule_indexes.push(rule_index);
            }
        }
    }

    fn list_candidates(&self, term: &Term) -> impl Iterator<Item = usize> {
        let by_pattern = term.format_pattern().and_then(|pattern| self.rules_by_key.get(&pattern));
        let by_start = self
            .start_lengths
            .iter()
            .filter_map(|length| self.rules_by_key.get(term.start.get(..*length)?));
        by_pattern
            .into_iter()
            .chain(by_start)
            .flat_map(|indexes| indexes.iter().copied().take(MAX_CANDIDATES_PER_KEY))
    }
}
