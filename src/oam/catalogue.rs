//! The types that exist elsewhere, to tell "not supported yet" from a typing mistake.

use super::{components, traits};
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
        let choices = match self {
            Self::Policy => {
                "without policies, an Application goes to the cluster `local`".to_owned()
            }
            Self::Step => "order components with `dependsOn` instead".to_owned(),
            _ => format!("the {noun} types are {}", quoted_list(&supported)),
        };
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
            Self::Policy | Self::Step => Vec::new(),
        }
    }

    /// In KubeVela or in NebulOuS.
    fn known_elsewhere(self) -> &'static str {
        match self {
            Self::Component => {
                "cron-task daemon helmchart knative-serving raw ref-objects serverless-platform \
                 statefulset"
            }
            Self::Trait => {
                "command container-image container-ports cpuscaler gateway hostalias \
                 hpa ingress init-container json-merge-patch json-patch k8s-update-strategy \
                 lifecycle nocalhost podsecuritycontext pure-ingress securitycontext \
                 service-account service-binding startup-probe topologyspreadconstraints"
            }
            Self::Policy => {
                "apply-once garbage-collect override read-only replication resource-update \
                 shared-resource take-over topology"
            }
            Self::Step => {
                "apply-component apply-deployment apply-object apply-terraform-config \
                 apply-terraform-provider build-push-image check-metrics clean-jobs \
                 collect-service-endpoints create-config delete-config depends-on-app deploy \
                 deploy-cloud-resource export-data export-service export2config export2secret \
                 generate-jdbc-connection list-config notification print-message-in-status \
                 read-config read-object request restart-workflow share-cloud-resource step-group \
                 suspend vela-cli webhook"
            }
        }
    }
}
