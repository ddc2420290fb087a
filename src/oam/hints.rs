//! Keys that people put in the wrong place. Ignoring one would deploy something else than was meant.

const COMMON_PROPERTIES: [&str; 11] = [
    "args",
    "cmd",
    "cpu",
    "env",
    "image",
    "memory",
    "objects",
    "port",
    "ports",
    "resources",
    "volumeMounts",
];
const USE_SCALER: &str =
    "set the count with a trait: `traits: [{type: scaler, properties: {replicas: 2}}]`";

pub fn in_application(key: &str, known_here: &[&str]) -> Option<String> {
    let hint = match key {
        "components" | "policies" | "workflow" if known_here.contains(&"spec") => {
            "belongs under `spec`"
        }
        "name" | "namespace" | "labels" | "annotations" if known_here.contains(&"spec") => {
            "belongs under `metadata`"
        }
        "traits" | "properties" | "dependsOn" => "belongs to one component; indent it further",
        "steps" => "belongs under `workflow`",
        _ => return None,
    };
    Some(format!("`{key}` {hint}"))
}

pub fn in_component(key: &str, _: &[&str]) -> Option<String> {
    match key {
        "replicas" => Some(USE_SCALER.to_owned()),
        "policies" | "workflow" => Some(format!("`{key}` belongs under `spec`; indent it less")),
        _ => {
            COMMON_PROPERTIES.contains(&key).then(|| format!("`{key}` belongs under `properties`"))
        }
    }
}

/// A trait has only two keys, so any other is one of its properties.
pub fn in_trait(key: &str, known_here: &[&str]) -> Option<String> {
    let is_typo = crate::diagnostic::closest(key, known_here.iter().copied()).is_some();
    (!is_typo).then(|| format!("`{key}` belongs under `properties`"))
}

pub fn in_properties(key: &str, known_here: &[&str]) -> Option<String> {
    let describes_container = known_here.contains(&"image");
    let hint = match key {
        "traits" | "dependsOn" => {
            return Some(format!(
                "`{key}` belongs beside the component's `properties`; indent it less"
            ));
        }
        "command" if describes_container => "here it is called `cmd`",
        "environment" if describes_container => "here it is called `env`",
        "replicas" if describes_container => USE_SCALER,
        "affinity" | "tolerations" | "nodeSelector" if describes_container => {
            "choose nodes with the `affinity` trait"
        }
        "expose" | "containerPort" if describes_container => "it belongs to one item of `ports`",
        "targetPort" if known_here.contains(&"containerPort") => {
            "here it is called `containerPort`"
        }
        "requiredDuringSchedulingIgnoredDuringExecution" => "here it is called `required`",
        "preferredDuringSchedulingIgnoredDuringExecution" => "here it is called `preferred`",
        _ if known_here.contains(&"unset") && !key.contains(char::is_lowercase) => {
            "variables belong under `env`"
        }
        _ => return None,
    };
    Some(hint.to_owned())
}
