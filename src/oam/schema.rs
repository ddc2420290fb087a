//! The JSON Schema of an Application, with the properties of each built-in type.

use serde_json::{Value, json};

use super::{Document, Tier, component, policies, workflow};
use crate::repo::schema_of;

pub fn schema() -> Value {
    let mut all = schema_of::<Document>();
    let [mut components, traits] = component::schemas();
    for (_, schema) in
        components.iter_mut().filter(|(name, _)| ["webservice", "worker"].contains(name))
    {
        Tier::ALL
            .iter()
            .for_each(|tier| schema["properties"][tier.name()] = json!({"type": "object"}));
    }
    let mut one_component = typed(schema_of::<component::Declaration>(), components);
    one_component["properties"]["traits"]["items"] =
        typed(schema_of::<component::TraitDeclaration>(), traits);
    let (mut steps, step, of_steps) = workflow::schemas();
    let mut step = typed(step, of_steps);
    step["properties"]["subSteps"]["items"] = json!({"$ref": "#/definitions/step"});
    steps["properties"]["steps"]["items"] = json!({"$ref": "#/definitions/step"});
    let (policy, of_policies) = policies::schemas();
    let spec = &mut all["properties"]["spec"]["properties"];
    spec["components"]["items"] = one_component;
    spec["policies"]["items"] = typed(policy, of_policies);
    spec["workflow"] = steps;
    all["definitions"] = json!({"step": step});
    all["properties"]["apiVersion"] = json!({"const": super::API_VERSION});
    all["properties"]["kind"] = json!({"const": "Application"});
    all["required"] = json!(["apiVersion", "kind", "metadata", "spec"]);
    all["title"] = "A KubeVela Application, as Stowage reads it".into();
    all["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    all
}

/// Any other `type` is allowed, as it may be a definition's.
fn typed(mut declaration: Value, types: Vec<(&str, Value)>) -> Value {
    let names: Vec<&str> = types.iter().map(|(name, _)| *name).collect();
    declaration["properties"]["type"] = json!({"anyOf": [{"enum": names}, {"type": "string"}]});
    declaration["required"] = json!(["type"]);
    let case = |(name, properties): (&str, Value)| json!({"if": {"properties": {"type": {"const": name}}}, "then": {"properties": {"properties": properties}}});
    declaration["allOf"] = types.into_iter().map(case).collect();
    declaration
}
