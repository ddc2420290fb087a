//! Hourly prices, kept as integers so that sums do not depend on their order.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Sum;

use serde::{Deserialize, Serialize};

const MILLIONTHS: f64 = 1e6;
const HIGHEST: f64 = 1e9;

/// Prices by the value of a node's `node.kubernetes.io/instance-type` label.
pub type PriceTable = BTreeMap<String, Price>;

/// Money per hour, in millionths of whichever currency the user prices nodes in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Price(u64);

impl Price {
    pub const fn from_millionths(millionths: u64) -> Self {
        Self(millionths)
    }

    pub const fn millionths(self) -> u64 {
        self.0
    }
}

impl TryFrom<f64> for Price {
    type Error = &'static str;

    fn try_from(amount: f64) -> Result<Self, Self::Error> {
        (0.0..=HIGHEST)
            .contains(&amount)
            .then(|| Self((amount * MILLIONTHS).round() as u64))
            .ok_or("a price must lie between 0 and 1000000000")
    }
}

impl From<Price> for f64 {
    fn from(price: Price) -> Self {
        price.0 as f64 / MILLIONTHS
    }
}

impl Sum for Price {
    fn sum<I: Iterator<Item = Self>>(prices: I) -> Self {
        Self(prices.fold(0, |sum, price| sum.saturating_add(price.0)))
    }
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", f64::from(*self))
    }
}
