//! Numbers that neither underflow nor overflow, so that `exp(-32000)` is still more than `exp(-128000)`.

use std::cmp::Ordering;
use std::f64::consts::LN_2;
use std::ops::{Add, Div, Mul, Neg, Sub};

const BLOCK_BITS: u64 = 500;
const BLOCK: f64 = f64::from_bits((1023 + BLOCK_BITS) << 52);
const HALF_BLOCK: f64 = f64::from_bits((1023 + BLOCK_BITS / 2) << 52);
const LN_BLOCK: f64 = BLOCK_BITS as f64 * LN_2;

/// `mantissa * BLOCK^blocks`. Everyday numbers have no blocks, and behave exactly as an `f64` does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wide {
    mantissa: f64,
    blocks: f64,
}

impl From<f64> for Wide {
    fn from(number: f64) -> Self {
        Self::new(number, 0.0)
    }
}

impl Wide {
    pub const ZERO: Self = Self { mantissa: 0.0, blocks: 0.0 };
    pub const ONE: Self = Self { mantissa: 1.0, blocks: 0.0 };
    pub const INFINITY: Self = Self { mantissa: f64::INFINITY, blocks: 0.0 };

    fn new(mut mantissa: f64, mut blocks: f64) -> Self {
        if mantissa == 0.0 || !mantissa.is_finite() {
            // Adding zero turns -0 into 0.
            return Self { mantissa: mantissa + 0.0, blocks: 0.0 };
        }
        while mantissa.abs() >= HALF_BLOCK {
            (mantissa, blocks) = (mantissa / BLOCK, blocks + 1.0);
        }
        while mantissa.abs() < 1.0 / HALF_BLOCK {
            (mantissa, blocks) = (mantissa * BLOCK, blocks - 1.0);
        }
        Self { mantissa, blocks }
    }

    pub fn to_f64(self) -> f64 {
        match self.blocks {
            0.0 => self.mantissa,
            blocks => self.mantissa * BLOCK.powi(blocks.clamp(-3.0, 3.0) as i32),
        }
    }

    pub fn is_finite(self) -> bool {
        self.mantissa.is_finite()
    }

    pub fn is_nan(self) -> bool {
        self.mantissa.is_nan()
    }

    pub fn abs(self) -> Self {
        Self { mantissa: self.mantissa.abs(), ..self }
    }

    pub fn min(self, other: Self) -> Self {
        if other < self { other } else { self }
    }

    pub fn max(self, other: Self) -> Self {
        if other > self { other } else { self }
    }

    pub fn floor(self) -> Self {
        match self.blocks {
            0.0 => self.mantissa.floor().into(),
            ..0.0 => self.mantissa.signum().min(0.0).into(),
            _ => self,
        }
    }

    pub fn exp(self) -> Self {
        let power = self.to_f64();
        if power.abs() < 700.0 || !self.is_finite() {
            return power.exp().into();
        }
        let blocks = (power.clamp(-1e300, 1e300) / LN_BLOCK).round();
        Self::new((power - blocks * LN_BLOCK).clamp(-LN_BLOCK, LN_BLOCK).exp(), blocks)
    }

    pub fn ln(self) -> Self {
        (self.mantissa.ln() + self.blocks * LN_BLOCK).into()
    }

    /// The base must not be negative.
    pub fn pow(self, exponent: f64) -> Self {
        let plain = self.to_f64().powf(exponent);
        let is_extreme = self == Self::ZERO || !self.is_finite() || !exponent.is_finite();
        if is_extreme || self.blocks == 0.0 && plain.is_normal() {
            return plain.into();
        }
        (self.ln() * exponent).exp()
    }

    fn has_scale(self) -> bool {
        self.mantissa != 0.0 && self.is_finite()
    }
}

impl PartialOrd for Wide {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        if self.blocks == other.blocks {
            return self.mantissa.partial_cmp(&other.mantissa);
        }
        (*self - *other).mantissa.partial_cmp(&0.0)
    }
}

impl Neg for Wide {
    type Output = Self;

    fn neg(self) -> Self {
        Self { mantissa: 0.0 - self.mantissa, ..self }
    }
}

impl Add for Wide {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        if self.blocks == other.blocks || !self.has_scale() || !other.has_scale() {
            let blocks = if self.has_scale() { self.blocks } else { other.blocks };
            return Self::new(self.mantissa + other.mantissa, blocks);
        }
        let (large, small) = if self.blocks > other.blocks { (self, other) } else { (other, self) };
        let shifted = if large.blocks - small.blocks == 1.0 { small.mantissa / BLOCK } else { 0.0 };
        Self::new(large.mantissa + shifted, large.blocks)
    }
}

impl Sub for Wide {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

/// Zero times infinity is zero, as the ends of intervals need it.
impl Mul for Wide {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        if self.mantissa == 0.0 || other.mantissa == 0.0 {
            return Self::ZERO;
        }
        Self::new(self.mantissa * other.mantissa, self.blocks + other.blocks)
    }
}

impl Mul<f64> for Wide {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        self * Self::from(factor)
    }
}

impl Div for Wide {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        Self::new(self.mantissa / other.mantissa, self.blocks - other.blocks)
    }
}

impl std::iter::Sum for Wide {
    fn sum<I: Iterator<Item = Self>>(numbers: I) -> Self {
        numbers.fold(Self::ZERO, Add::add)
    }
}
