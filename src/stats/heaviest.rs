//! Keeps the heaviest of more items than there is room for, however late they come.
//!
//! This is the Space-Saving algorithm of Metwally, Agrawal and El Abbadi. A new item takes the place of the lightest,
//! and starts from its weight. So with room for 200, an item with over a 200th of all weight is always there.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heaviest<T> {
    items: Vec<(u64, T)>,
    /// An item has had to make room.
    pub is_cut: bool,
}

impl<T> Heaviest<T> {
    pub fn add(&mut self, room: usize, weight: u64, is_same: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> &mut T {
        let place = self.items.iter().position(|(_, item)| is_same(item));
        let place = place.unwrap_or_else(|| self.insert(room, new()));
        let (known_weight, item) = &mut self.items[place];
        *known_weight = known_weight.saturating_add(weight);
        item
    }

    fn insert(&mut self, room: usize, item: T) -> usize {
        let is_full = self.items.len() >= room;
        match (0..self.items.len()).filter(|_| is_full).min_by_key(|place| self.items[*place].0) {
            Some(lightest) => {
                (self.items[lightest].1, self.is_cut) = (item, true);
                lightest
            }
            None => {
                self.items.push((0, item));
                self.items.len() - 1
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.iter().map(|(_, item)| item)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.items.iter_mut().map(|(_, item)| item)
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.items.retain(|(_, item)| keep(item));
    }
}

impl<T> Default for Heaviest<T> {
    fn default() -> Self {
        Self { items: Vec::new(), is_cut: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heavy_item_that_comes_late_and_among_a_flood_is_kept() {
        let mut heaviest = Heaviest::default();
        let early = (0..10).flat_map(|item| [item; 50]);
        let flood = (100..5000).map(|item| if item % 5 == 0 { 99 } else { item });
        early.chain(flood).for_each(|item| _ = heaviest.add(10, 1, |known| *known == item, || item));
        assert!(heaviest.is_cut && heaviest.iter().count() == 10 && heaviest.iter().any(|item| *item == 99));
    }
}
