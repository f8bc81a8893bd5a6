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
    /// No item weighs less, and all before this place weigh more. Many mostly share the least weight.
    #[serde(skip)]
    last_lightest: (u64, usize),
}

impl<T> Heaviest<T> {
    pub fn add(&mut self, room: usize, weight: u64, is_same: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> &mut T {
        let place = self.items.iter().position(|(_, item)| is_same(item));
        let place = place.unwrap_or_else(|| self.insert(room, new()));
        self.add_at(place, weight)
    }

    pub fn add_at(&mut self, place: usize, weight: u64) -> &mut T {
        let (known_weight, item) = &mut self.items[place];
        *known_weight = known_weight.saturating_add(weight);
        item
    }

    /// Gives its place, which it keeps until it has to make room or [`Self::retain`] is called.
    pub fn insert(&mut self, room: usize, item: T) -> usize {
        if self.items.len() < room.max(1) {
            self.items.push((0, item));
            self.last_lightest = (0, 0);
            return self.items.len() - 1;
        }
        let (least, from) = self.last_lightest;
        let weights = || self.items.iter().map(|(weight, _)| *weight).zip(0..);
        let as_light = self.items[from..].iter().position(|(weight, _)| *weight == least).map(|at| (least, from + at));
        self.last_lightest = as_light.or_else(|| weights().min_by_key(|(weight, _)| *weight)).unwrap_or_default();
        let (_, place) = self.last_lightest;
        (self.items[place].1, self.is_cut) = (item, true);
        place
    }

    pub fn get(&self, place: usize) -> &T {
        &self.items[place].1
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.iter().map(|(_, item)| item)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.items.iter_mut().map(|(_, item)| item)
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.items.retain(|(_, item)| keep(item));
        self.last_lightest = (0, 0);
    }
}

impl<T> Default for Heaviest<T> {
    fn default() -> Self {
        Self { items: Vec::new(), is_cut: false, last_lightest: (0, 0) }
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

    #[test]
    fn it_is_always_the_lightest_that_makes_room() {
        let (mut heaviest, mut random) = (Heaviest::default(), fastrand::Rng::with_seed(1));
        for _ in 0..5000 {
            let (item, before) = (random.u8(..20), heaviest.items.clone());
            heaviest.add(8, random.u64(..3), |known| *known == item, || item);
            let gone = before.iter().find(|(_, old)| heaviest.iter().all(|kept| kept != old));
            assert!(gone.is_none() || gone == before.iter().min_by_key(|(weight, _)| *weight));
            if random.u8(..50) == 0 {
                heaviest.retain(|kept| kept % 3 != 0);
            }
        }
    }
}
