//! What nodes cost, in money and in power. Both are integers, so that sums do not depend on their order.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Sum;

use serde::{Deserialize, Serialize};

const MILLIONTHS: f64 = 1e6;
const HIGHEST: f64 = 1e9;

/// Prices by the value of a node's `node.kubernetes.io/instance-type` label.
pub type PriceTable = BTreeMap<String, Price>;

macro_rules! amount {
    ($(#[$doc:meta])* $name:ident, $decimals:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(try_from = "f64", into = "f64")]
        pub struct $name(u64);

        impl $name {
            pub const fn from_millionths(millionths: u64) -> Self {
                Self(millionths)
            }

            pub const fn millionths(self) -> u64 {
                self.0
            }
        }

        impl TryFrom<f64> for $name {
            type Error = &'static str;

            fn try_from(amount: f64) -> Result<Self, Self::Error> {
                let is_sane = (0.0..=HIGHEST).contains(&amount);
                is_sane.then(|| Self((amount * MILLIONTHS).round() as u64)).ok_or("it must lie between 0 and 1000000000")
            }
        }

        impl From<$name> for f64 {
            fn from(amount: $name) -> Self {
                amount.0 as f64 / MILLIONTHS
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
                Self(amounts.fold(0, |sum, amount| sum.saturating_add(amount.0)))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:.*}", $decimals, f64::from(*self))
            }
        }
    };
}

amount!(
    /// Money per hour, in whichever currency the user prices nodes in.
    Price, 3
);
amount!(Watts, 0);
