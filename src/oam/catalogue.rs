//! The types that exist elsewhere, to tell "not supported" from a typing mistake.

use super::{components, policies, traits, workflow};
use crate::diagnostic::{Diagnostic, Position, closest, quoted_list};
use crate::repo::Definitions;

#[derive(Clone, Copy)]
pub enum Category {
    Component,
    Trait,
    Policy,
    Step,
}

impl Category {
    pub fn refuse(self, name: &str, position: &Position, defined: &Definitions) -> Diagnostic {
        let noun = self.noun();
        let supported = self.supported();
        let elsewhere = self.known_elsewhere().split_whitespace();
        let choices = format!("the {noun} types are {}", quoted_list(&supported));
        let is_definable = matches!(self, Self::Component | Self::Trait);
        let problem = if elsewhere.clone().any(|known| known == name) && is_definable {
            let example = "Stowage's contrib/definitions has one for `knative-serving`";
            Diagnostic::error(format!("the {noun} type `{name}` needs a definition"))
                .hint(format!("write it in Nickel, as definitions/{name}.ncl; {example}"))
        } else if elsewhere.clone().any(|known| known == name) {
            Diagnostic::error(format!("the {noun} type `{name}` is not supported")).hint(choices)
        } else {
            let guess = closest(
                name,
                supported
                    .iter()
                    .copied()
                    .chain(elsewhere)
                    .chain(defined.keys().map(String::as_str)),
            );
            Diagnostic::error(format!("unknown {noun} type `{name}`")).hint(match guess {
                Some(guess) => format!("did you mean `{guess}`?"),
                None if is_definable => format!("if it has a definition in CUE, write that in Nickel, as definitions/{name}.ncl; {choices}"),
                None => choices,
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
            Self::Step => workflow::types(),
        }
    }

    /// In KubeVela or in NebulOuS.
    fn known_elsewhere(self) -> &'static str {
        match self {
            Self::Component => "knative-serving serverless-platform",
            Self::Trait => "configmap node-affinity pvc volumes",
            Self::Policy => "env-binding",
            Self::Step => {
                "apply-application-in-parallel apply-remaining deploy2env deploy2runtime \
                 apply-terraform-config apply-terraform-provider build-push-image \
                 clean-jobs create-config delete-config \
                 deploy-cloud-resource export-service generate-jdbc-connection list-config \
                 read-config request restart-workflow \
                 share-cloud-resource vela-cli"
            }
        }
    }
}
