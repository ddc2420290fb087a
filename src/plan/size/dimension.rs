//! A workload's count and requests, in the units that models use.

use serde_json::Value;

use crate::fleet::{
    CPU, GPU, MEMORY, Object, Quantity, Replicas, Workload, json, pod_template_path,
};
use crate::render::Dimension;

impl Dimension {
    /// A limit of zero would mean no limit, so sizes stay above it.
    pub(super) fn least(self) -> f64 {
        match self {
            Self::Replicas | Self::Gpu => 0.0,
            Self::Cpu | Self::Memory => self.step(),
        }
    }

    /// The least difference that Kubernetes is told of.
    pub(super) fn step(self) -> f64 {
        if self == Self::Cpu { 0.001 } else { 1.0 }
    }

    /// Makes dimensions comparable: a gibibyte weighs about as much as a core.
    pub(super) fn weight(self) -> f64 {
        if self == Self::Memory { 1.0 / 1024.0 } else { 1.0 }
    }

    pub(super) fn resource(self) -> Option<&'static str> {
        match self {
            Self::Replicas => None,
            Self::Cpu => Some(CPU),
            Self::Memory => Some(MEMORY),
            Self::Gpu => Some(GPU),
        }
    }

    /// Rounded up, but not for the solver's noise.
    pub(super) fn quantity(self, value: f64) -> Quantity {
        let steps = (value / self.step() - 1e-3).ceil() as u64;
        match self {
            Self::Cpu => Quantity::from_thousandths(steps),
            Self::Memory => Quantity::from_mebibytes(steps),
            Self::Replicas | Self::Gpu => Quantity::from_units(steps),
        }
    }

    pub(super) fn value_in(self, workload: &Workload, is_limit: bool) -> Option<f64> {
        let Some(resource) = self.resource() else {
            return if let Replicas::Count(count) = workload.replicas {
                Some(count.into())
            } else {
                None
            };
        };
        let bound = if is_limit { &workload.main_limits } else { &workload.main_requests };
        Some(bound.get(resource)).filter(|it| *it != Quantity::ZERO).map(|it| self.amount(it))
    }

    /// A variable's value as it will run, where 1 of it is `scale` of this dimension's unit.
    pub(super) fn rounded(self, value: f64, scale: f64) -> f64 {
        self.amount(self.quantity(value * scale)) / scale
    }

    fn amount(self, quantity: Quantity) -> f64 {
        if self == Self::Memory { quantity.mebibytes() } else { quantity.units() }
    }

    pub(super) fn set(self, workload: &mut Object, value: f64, is_limit: bool) {
        let Some(resource) = self.resource() else {
            return workload.set(&["spec", "replicas"], value.round() as u64);
        };
        let template = pod_template_path(&workload.kind())
            .and_then(|path| json::existing(&mut workload.0, path));
        let containers =
            template.and_then(|template| json::existing(template, &["spec", "containers"]));
        let Some(main) = containers.and_then(|containers| containers.get_mut(0)) else { return };
        let amount = self.quantity(value);
        let [request, limit] = ["requests", "limits"]
            .map(|bound| Quantity::from_json(&main["resources"][bound][resource]).ok());
        // A limit that was set apart from the request stays, as does the choice to have none.
        let limit_follows =
            self == Self::Gpu || limit == request || limit.is_some_and(|limit| limit < amount);
        let request_follows = request.is_some_and(|request| request > amount);
        for (bound, is_set) in
            [("requests", !is_limit || request_follows), ("limits", is_limit || limit_follows)]
        {
            if is_set {
                *json::slot(main, &["resources", bound, resource]) =
                    Value::from(amount.to_string());
            }
        }
    }
}
