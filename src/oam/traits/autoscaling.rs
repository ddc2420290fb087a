//! `cpuscaler` and `hpa`, which each add a HorizontalPodAutoscaler.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::Deserialize;
use serde_json::{Value, json};

use super::overlay;
use crate::fleet::Object;
use crate::oam::component::Context;

macro_rules! scaler {
    ($name:ident { $($field:ident: $type:ty),* }) => {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct $name {
            min: Option<u32>,
            max: Option<u32>,
            #[serde(rename = "targetAPIVersion")]
            target_api_version: Option<String>,
            target_kind: Option<String>,
            $($field: $type),*
        }

        impl $name {
            fn object(&self, version: &str, component: &str, goal: Value) -> Value {
                let target = json!({
                    "apiVersion": self.target_api_version.as_deref().unwrap_or("apps/v1"),
                    "kind": self.target_kind.as_deref().unwrap_or("Deployment"),
                    "name": component,
                });
                let mut spec = json!({"scaleTargetRef": target, "minReplicas": self.min.unwrap_or(1), "maxReplicas": self.max.unwrap_or(10)});
                overlay(&mut spec, goal);
                json!({"apiVersion": version, "kind": "HorizontalPodAutoscaler", "spec": spec})
            }
        }
    };
}

scaler!(CpuScaler { cpu_util: Option<u32> });
scaler!(Hpa { cpu: Target, mem: Option<Target>, pod_custom_metrics: Vec<PodMetric> });

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    r#type: TargetType,
    value: Option<u64>,
}

#[derive(Default, Deserialize)]
enum TargetType {
    #[default]
    Utilization,
    AverageValue,
}

#[derive(Deserialize)]
struct PodMetric {
    name: String,
    value: Quantity,
}

pub fn cpu_scaler(context: &mut Context, _: Option<&mut Object>) -> Option<()> {
    let scaler: CpuScaler = context.decode()?;
    let goal = json!({"targetCPUUtilizationPercentage": scaler.cpu_util.unwrap_or(50)});
    context.emit("cpuscaler", scaler.object("autoscaling/v1", context.component, goal));
    Some(())
}

pub fn hpa(context: &mut Context, _: Option<&mut Object>) -> Option<()> {
    let hpa: Hpa = context.decode()?;
    let resource = |name: &str, Target { r#type, value }: &Target| {
        let target = match (r#type, value.unwrap_or(50)) {
            (TargetType::Utilization, value) => {
                json!({"type": "Utilization", "averageUtilization": value})
            }
            (TargetType::AverageValue, value) => {
                json!({"type": "AverageValue", "averageValue": value})
            }
        };
        json!({"type": "Resource", "resource": {"name": name, "target": target}})
    };
    let mut metrics = vec![resource("cpu", &hpa.cpu)];
    metrics.extend(hpa.mem.as_ref().map(|target| resource("memory", target)));
    metrics.extend(hpa.pod_custom_metrics.iter().map(|PodMetric { name, value }| {
        json!({"type": "Pods", "pods": {"metric": {"name": name}, "target": {"type": "AverageValue", "averageValue": value}}})
    }));
    context
        .emit("hpa", hpa.object("autoscaling/v2", context.component, json!({"metrics": metrics})));
    Some(())
}
