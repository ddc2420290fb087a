//! The types that exist elsewhere, to tell "not supported yet" from a typing mistake.

use super::{components, policies, traits, workflow};
use crate::diagnostic::{Diagnostic, Position, closest, quoted_list};

#[derive(Clone, Copy)]
pub enum Category {
    Component,
    Trait,
    Policy,
    Step,
}

impl Category {
    pub fn refuse(self, name: &str, position: &Position) -> Diagnostic {
        let noun = self.noun();
        let supported = self.supported();
        let elsewhere = self.known_elsewhere().split_whitespace();
        let choices = format!("the {noun} types are {}", quoted_list(&supported));
        let problem = if elsewhere.clone().any(|known| known == name) {
            Diagnostic::error(format!("the {noun} type `{name}` is not supported yet"))
                .hint(choices)
        } else {
            let guess = closest(name, supported.iter().copied().chain(elsewhere));
            Diagnostic::error(format!("unknown {noun} type `{name}`")).hint(match guess {
                Some(guess) => format!("did you mean `{guess}`?"),
                None => format!("types of your own are not supported yet; {choices}"),
            })
        };
        problem.at(position)
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Component => "component",
            Self::Trait => "trait",
            Self::Policy => "policy",
            Self::Step => "workflow step",
        }
    }

    fn supported(self) -> Vec<&'static str> {
        match self {
            Self::Component => components::TYPES.iter().map(|(name, _)| *name).collect(),
            Self::Trait => traits::TYPES.iter().map(|(name, _)| *name).collect(),
            Self::Policy => policies::TYPES.into(),
            Self::Step => workflow::TYPES.into(),
        }
    }

    /// In KubeVela or in NebulOuS.
    fn known_elsewhere(self) -> &'static str {
        match self {
            Self::Component => "helmchart knative-serving ref-objects serverless-platform",
            Self::Trait => "nocalhost",
            Self::Policy => "replication",
            Self::Step => {
                "apply-terraform-config apply-terraform-provider build-push-image check-metrics \
                 clean-jobs collect-service-endpoints create-config delete-config \
                 deploy-cloud-resource export-service generate-jdbc-connection list-config \
                 notification read-config read-object request restart-workflow \
                 share-cloud-resource vela-cli webhook"
            }
        }
    }
}
