//! Interval arithmetic. A result holds every value that is defined, so an empty one means that the
//! operation is undefined throughout. Ends are not rounded outwards; callers allow for that.

use super::wide::Wide;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: Wide,
    pub high: Wide,
}

impl From<f64> for Interval {
    fn from(number: f64) -> Self {
        Self::new(number, number)
    }
}

impl Interval {
    pub fn new(low: impl Into<Wide>, high: impl Into<Wide>) -> Self {
        let or = |end: Wide, unknown: Wide| if end.is_nan() { unknown } else { end };
        Self { low: or(low.into(), -Wide::INFINITY), high: or(high.into(), Wide::INFINITY) }
    }

    pub fn everything() -> Self {
        Self::new(f64::NEG_INFINITY, f64::INFINITY)
    }

    pub fn empty() -> Self {
        Self::new(f64::INFINITY, f64::NEG_INFINITY)
    }

    pub fn from_zero_up() -> Self {
        Self::new(0.0, f64::INFINITY)
    }

    pub fn is_empty(self) -> bool {
        self.low > self.high
    }

    pub fn is_point(self) -> bool {
        self.low == self.high
    }

    pub fn holds_zero(self) -> bool {
        self.low <= Wide::ZERO && Wide::ZERO <= self.high
    }

    pub fn ends(self) -> (f64, f64) {
        (self.low.to_f64(), self.high.to_f64())
    }

    pub fn width(self) -> f64 {
        (self.high - self.low).to_f64()
    }

    pub fn meet(self, other: Self) -> Self {
        Self { low: self.low.max(other.low), high: self.high.min(other.high) }
    }

    pub fn hull(self, other: Self) -> Self {
        match (self.is_empty(), other.is_empty()) {
            (true, _) => other,
            (_, true) => self,
            _ => Self { low: self.low.min(other.low), high: self.high.max(other.high) },
        }
    }

    /// Larger at each end by this share of the end.
    pub fn padded(self, share: f64) -> Self {
        self.rising(|end| end - end.abs() * share).hull(self.rising(|end| end + end.abs() * share))
    }

    /// The whole numbers in it.
    pub fn whole(self) -> Self {
        Self { low: -(-self.low).floor(), high: self.high.floor() }
    }

    /// Its image under a function that never falls.
    pub fn rising(self, function: impl Fn(Wide) -> Wide) -> Self {
        if self.is_empty() { self } else { Self::new(function(self.low), function(self.high)) }
    }

    pub fn negated(self) -> Self {
        Self { low: -self.high, high: -self.low }
    }

    pub fn scaled(self, factor: f64) -> Self {
        if factor < 0.0 { self.negated().scaled(-factor) } else { self.rising(|end| end * factor) }
    }

    pub fn plus(self, other: Self) -> Self {
        if self.is_empty() || other.is_empty() {
            return Self::empty();
        }
        Self::new(self.low + other.low, self.high + other.high)
    }

    pub fn times(self, other: Self) -> Self {
        self.corners(other, |a, b| a * b)
    }

    pub fn over(self, divisor: Self) -> Self {
        let by_positive = |dividend: Self, divisor: Self| {
            let divisor = divisor.meet(Self::from_zero_up());
            if divisor.high <= Wide::ZERO {
                return Self::empty();
            }
            // 0/0 and ∞/∞ are limits that the other corners already cover.
            dividend
                .corners(divisor, |a, b| Some(a / b).filter(|q| !q.is_nan()).unwrap_or_default())
        };
        by_positive(self, divisor).hull(by_positive(self.negated(), divisor.negated()))
    }

    pub fn abs(self) -> Self {
        self.hull(self.negated())
            .meet(Self::new(self.low.max(-self.high).max(Wide::ZERO), Wide::INFINITY))
    }

    pub fn ln(self) -> Self {
        if self.high <= Wide::ZERO {
            return Self::empty();
        }
        self.meet(Self::from_zero_up()).rising(Wide::ln)
    }

    pub fn to_the(self, exponent: f64) -> Self {
        if exponent < 0.0 {
            return Self::from(1.0).over(self.to_the(-exponent));
        }
        let of_positive =
            |base: Self| base.meet(Self::from_zero_up()).rising(|end| end.pow(exponent));
        let of_negative = match exponent % 2.0 {
            0.0 => of_positive(self.negated()),
            1.0 => of_positive(self.negated()).negated(),
            _ => Self::empty(),
        };
        of_positive(self).hull(of_negative)
    }

    pub fn pow(self, exponent: Self) -> Self {
        if exponent.is_point() {
            return self.to_the(exponent.low.to_f64());
        }
        let size = self.abs().corners(exponent, |base, exponent| base.pow(exponent.to_f64()));
        if self.low < Wide::ZERO { size.hull(size.negated()) } else { size }
    }

    /// The values of this base whose power lies in `result`.
    pub fn root_of(self, result: Self, exponent: f64) -> Self {
        let size = |result: Self| result.meet(Self::from_zero_up()).to_the(1.0 / exponent);
        let negative =
            size(if exponent % 2.0 == 0.0 { result } else { result.negated() }).negated();
        let [positive, negative] =
            [size(result), negative].map(|part| self.meet(part.padded(1e-12)));
        positive.hull(negative)
    }

    fn corners(self, other: Self, operation: impl Fn(Wide, Wide) -> Wide) -> Self {
        if self.is_empty() || other.is_empty() {
            return Self::empty();
        }
        let with = |end| [operation(end, other.low), operation(end, other.high)];
        let corners = [with(self.low), with(self.high)].into_iter().flatten();
        corners.map(|corner| Self::new(corner, corner)).fold(Self::empty(), Self::hull)
    }
}
