//! Amounts of up to eight resources, as one value that the processor compares in a few instructions.

use std::array;
use std::ops::{Add, Sub};

pub const WIDTH: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Vector(pub [i32; WIDTH]);

/// A factor for each resource.
pub type Weights = [f32; WIDTH];

impl Vector {
    pub fn fits(self, room: Self) -> bool {
        (room - self).0.iter().fold(0, |signs, amount| signs | amount) >= 0
    }

    /// How many times it fits.
    pub fn times_within(self, room: Self) -> u32 {
        let asked = self.0.iter().zip(room.0).filter(|(amount, _)| **amount > 0);
        asked.map(|(amount, room)| (room / amount).max(0).cast_unsigned()).min().unwrap_or(u32::MAX)
    }

    pub fn dot(self, weights: &Weights) -> f32 {
        let terms: Weights = array::from_fn(|i| self.0[i] as f32 * weights[i]);
        let halves: [f32; 4] = array::from_fn(|i| terms[i] + terms[i + 4]);
        (halves[0] + halves[2]) + (halves[1] + halves[3])
    }

    /// Weights that turn amounts into shares of this one.
    pub fn shares(self) -> Weights {
        self.0.map(|amount| 1.0 / amount.max(1) as f32)
    }
}

impl Add for Vector {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(array::from_fn(|i| self.0[i].wrapping_add(other.0[i])))
    }
}

impl Sub for Vector {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(array::from_fn(|i| self.0[i].wrapping_sub(other.0[i])))
    }
}
