//! One component: its type makes a workload, its traits change it, and every object gets labels.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::catalogue::Category;
use super::policies::Destination;
use super::{Header, Tier, components, hints, traits};
use crate::diagnostic::{Diagnostic, Position};
use crate::fleet::{Address, ClusterName, ComponentName, Object, is_dns_label, json};
use crate::repo::{Decoder, Located, Manifest, Node};

pub const COMPONENT_LABEL: &str = "app.oam.dev/component";
pub const APPLICATION_LABEL: &str = "app.oam.dev/name";
/// KubeVela's trait type for the objects that a component makes besides its workload.
pub const AUXILIARY: &str = "AuxiliaryWorkload";

/// Objects that are applied together. The first is the workload, or the first two with tiers.
#[derive(Clone, Debug)]
pub struct Component {
    pub name: ComponentName,
    pub cluster: ClusterName,
    /// Components of the same application that must be healthy before this one changes.
    pub depends_on: Vec<ComponentName>,
    /// The place of the workflow's step that deploys it, if there is a workflow.
    pub step: usize,
    pub manifests: Vec<Manifest>,
}

impl Component {
    pub fn address_of(&self, manifest: &Manifest) -> Address {
        (self.cluster.clone(), manifest.object.key())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "the fields name the keys that are known")]
struct Declaration {
    name: Located<String>,
    r#type: Located<String>,
    #[serde(default)]
    depends_on: Vec<String>,
    properties: Option<IgnoredAny>,
    traits: Option<Vec<IgnoredAny>>,
    inputs: Option<Located<IgnoredAny>>,
    outputs: Option<Located<IgnoredAny>>,
    external_revision: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the fields name the keys that are known")]
struct TraitDeclaration {
    r#type: Located<String>,
    properties: Option<IgnoredAny>,
}

/// What a component type or a trait works with.
pub struct Context<'a> {
    pub application: &'a str,
    pub namespace: &'a str,
    pub component: &'a str,
    pub tier: Option<Tier>,
    pub properties: &'a Node,
    pub problems: &'a mut Vec<Diagnostic>,
    /// The component or trait type, and where it is named.
    pub kind: &'a Located<String>,
    path: String,
    outputs: &'a mut Vec<Output>,
    output_type: &'a str,
}

struct Output {
    manifest: Manifest,
    trait_type: String,
    resource: String,
}

impl Context<'_> {
    pub fn decode<T: DeserializeOwned>(&mut self) -> Option<T> {
        self.decode_node(self.properties)
    }

    pub fn decode_node<T: DeserializeOwned>(&mut self, node: &Node) -> Option<T> {
        Decoder::new(&self.path, self.problems).with_hints(hints::in_properties).decode(node)
    }

    /// A generated object, without the null fields that stand for absent properties.
    pub fn manifest(&self, mut object: Value) -> Manifest {
        json::drop_nulls(&mut object);
        Manifest { object: Object(object).into(), position: self.kind.position.clone() }
    }

    /// Adds an object beside the workload. `resource` is KubeVela's name for that output.
    pub fn output(&mut self, resource: impl Into<String>, manifest: Manifest) {
        let trait_type = self.output_type.to_owned();
        self.outputs.push(Output { manifest, trait_type, resource: resource.into() });
    }

    /// `output`, for an object that is generated.
    pub fn emit(&mut self, resource: impl Into<String>, object: Value) {
        self.output(resource, self.manifest(object));
    }

    pub fn error(&mut self, position: &Position, message: String, hint: impl Into<String>) {
        self.problems.push(Diagnostic::error(message).at(position).hint(hint));
    }
}

pub fn render(
    header: &Header,
    index: usize,
    node: &Node,
    destination: &Destination,
    problems: &mut Vec<Diagnostic>,
) -> Option<Component> {
    let path =
        node.text_at(&["name"]).map_or_else(|| format!("components[{index}]"), str::to_owned);
    let declaration: Declaration =
        Decoder::new(&path, problems).with_hints(hints::in_component).decode(node)?;
    for passing in [&declaration.inputs, &declaration.outputs].into_iter().flatten() {
        let problem = Diagnostic::error("`inputs` and `outputs` are not supported yet");
        problems.push(problem.at(&passing.position).hint("write the value into `properties`"));
    }
    let name = declaration.name.as_str();
    if name.len() > 63 || !name.split('.').all(is_dns_label) {
        let problem = Diagnostic::error(format!("`{name}` cannot be the name of a component"));
        problems.push(
            problem
                .at(&declaration.name.position)
                .hint("use at most 63 lower-case letters, digits and `-`"),
        );
    }
    let tiers = Tier::of(node);
    let namespace = destination.namespace.as_ref().unwrap_or(&header.namespace);
    let (mut workloads, mut outputs) = (Vec::new(), None);
    for tier in tiers.iter().copied().map(Some).chain(tiers.is_empty().then_some(None)) {
        let (workload, beside) =
            render_variant(header, namespace, &declaration, node, tier, problems);
        workloads.extend(workload);
        // The tiers share the Service and all else.
        outputs.get_or_insert(beside);
    }
    let mut manifests = assemble(header, &declaration, workloads, outputs.unwrap_or_default());
    for Manifest { object, .. } in &mut manifests {
        destination
            .namespace
            .iter()
            .for_each(|it| object.set(&["metadata", "namespace"], it.as_str()));
    }
    Some(Component {
        name: ComponentName::new(name),
        cluster: destination.cluster.clone().unwrap_or_else(ClusterName::local),
        depends_on: declaration.depends_on.iter().map(|name| ComponentName::new(name)).collect(),
        step: 0,
        manifests,
    })
}

fn render_variant(
    header: &Header,
    namespace: &str,
    declaration: &Declaration,
    node: &Node,
    tier: Option<Tier>,
    problems: &mut Vec<Diagnostic>,
) -> (Option<Manifest>, Vec<Output>) {
    let (name, mut outputs) = (declaration.name.as_str(), Vec::new());
    let properties = node.field_or_empty("properties");
    let mut context = Context {
        application: &header.name,
        namespace,
        component: name,
        tier,
        properties: &tier.map_or_else(
            || Cow::Borrowed(&*properties),
            |tier| Cow::Owned(tier.properties(&properties)),
        ),
        problems,
        kind: &declaration.r#type,
        path: format!("{name}.properties"),
        outputs: &mut outputs,
        output_type: AUXILIARY,
    };
    let mut workload =
        match components::TYPES.iter().find(|(known, _)| *known == context.kind.value) {
            Some((_, render)) => render(&mut context),
            None => {
                problems.push(
                    Category::Component.refuse(&declaration.r#type, &declaration.r#type.position),
                );
                None
            }
        };
    let listed = node.field_or_empty("traits");
    let mut listed: Vec<(usize, &Node)> = listed.items().iter().enumerate().collect();
    // These narrow the node affinity and set the count, which a later trait would overwrite.
    listed.sort_by_key(|(_, node)| {
        matches!(node.text_at(&["type"]), Some("nodePlacement" | "geoLocation"))
    });
    for (index, node) in listed {
        let path = format!("{name}.traits[{index}]");
        let declared = Decoder::new(&path, problems).with_hints(hints::in_trait).decode(node);
        let Some(TraitDeclaration { r#type: kind, .. }) = declared else { continue };
        let Some((_, apply)) = traits::TYPES.iter().find(|(known, _)| *known == kind.value) else {
            problems.push(Category::Trait.refuse(&kind, &kind.position));
            continue;
        };
        let mut context = Context {
            application: &header.name,
            namespace,
            component: name,
            tier,
            properties: &node.field_or_empty("properties"),
            problems,
            kind: &kind,
            path: format!("{path}.properties"),
            outputs: &mut outputs,
            output_type: &kind,
        };
        apply(&mut context, workload.as_mut().map(|manifest| &mut *manifest.object));
    }
    match tier.zip(workload.as_mut()) {
        Some((tier, Manifest { object, .. })) if object.kind().kind == "Deployment" => {
            tier.confine(object, name)
        }
        Some((_, Manifest { position, .. })) => {
            problems.push(
                Diagnostic::error(format!("`{name}` is no Deployment, and so cannot have tiers"))
                    .at(position)
                    .hint("choose its nodes with the `affinity` trait"),
            );
        }
        None => {}
    }
    (workload, outputs)
}

fn assemble(
    header: &Header,
    declaration: &Declaration,
    workloads: Vec<Manifest>,
    outputs: Vec<Output>,
) -> Vec<Manifest> {
    // KubeVela counts revisions up. A constant keeps a commit from touching what it did not change.
    let revision = format!("{}-v1", header.name.chars().take(60).collect::<String>());
    let finish = |mut manifest: Manifest, role: &[(&str, &str)]| {
        let object = &mut manifest.object;
        if object.name().is_empty() {
            object.set(&["metadata", "name"], declaration.name.as_str());
        }
        let common = [
            (APPLICATION_LABEL, header.name.as_str()),
            (COMPONENT_LABEL, declaration.name.as_str()),
            ("app.oam.dev/namespace", header.namespace.as_str()),
            ("app.oam.dev/appRevision", revision.as_str()),
        ];
        let inherited = header.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        for (key, value) in inherited.chain(common).chain(role.iter().copied()) {
            object.set(&["metadata", "labels", key], value);
        }
        for (key, value) in &header.annotations {
            object.set(&["metadata", "annotations", key], value.as_str());
        }
        manifest
    };
    let workload_role = [
        ("app.oam.dev/resourceType", "WORKLOAD"),
        ("workload.oam.dev/type", declaration.r#type.as_str()),
    ];
    let others = outputs.into_iter().map(|Output { manifest, trait_type, resource }| {
        // The name of a storage object can be longer than a label's value may be.
        let resource: String = resource.chars().take(63).collect();
        let role = [
            ("app.oam.dev/resourceType", "TRAIT"),
            ("trait.oam.dev/type", trait_type.as_str()),
            ("trait.oam.dev/resource", resource.trim_end_matches(['-', '.'])),
        ];
        finish(manifest, &role)
    });
    workloads.into_iter().map(|manifest| finish(manifest, &workload_role)).chain(others).collect()
}
