//! A component's `volumeMounts` property, and the older `volumes`.

use serde::Deserialize;

use super::volumes::{Item, Medium, Source, Volumes};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mounts {
    pvc: Vec<ClaimMount>,
    config_map: Vec<ConfigMapMount>,
    secret: Vec<SecretMount>,
    empty_dir: Vec<EmptyDirMount>,
    host_path: Vec<HostPathMount>,
}

/// Serde's `flatten` would hide the list of keys, which the hints for misspelt ones need.
macro_rules! mount {
    ($name:ident { $($field:ident: $type:ty),* }) => {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct $name {
            name: String,
            mount_path: String,
            sub_path: Option<String>,
            $($field: $type),*
        }

        impl $name {
            fn mount(&self, source: Source, volumes: &mut Volumes) {
                volumes.mount(&self.name, source, &self.mount_path, self.sub_path.as_deref());
            }
        }
    };
}

mount!(ClaimMount { claim_name: String });
mount!(ConfigMapMount { cm_name: String, default_mode: Option<u16>, items: Option<Vec<Item>> });
mount!(SecretMount { secret_name: String, default_mode: Option<u16>, items: Option<Vec<Item>> });
mount!(EmptyDirMount { medium: Option<Medium> });
mount!(HostPathMount { path: String, read_only: Option<bool>, mount_propagation: Option<String> });

impl Mounts {
    pub fn volumes(&self) -> Volumes {
        let mut volumes = Volumes::default();
        for claim in &self.pvc {
            claim.mount(Source::Claim(&claim.claim_name), &mut volumes);
        }
        for map in &self.config_map {
            map.mount(
                Source::ConfigMap(&map.cm_name, (map.default_mode, &map.items)),
                &mut volumes,
            );
        }
        for secret in &self.secret {
            secret.mount(
                Source::Secret(&secret.secret_name, (secret.default_mode, &secret.items)),
                &mut volumes,
            );
        }
        for scratch in &self.empty_dir {
            scratch.mount(Source::EmptyDir(scratch.medium.unwrap_or_default()), &mut volumes);
        }
        for host in &self.host_path {
            host.mount(Source::HostPath { path: &host.path, kind: None }, &mut volumes);
            volumes.qualify(host.read_only, host.mount_propagation.as_deref());
        }
        volumes
    }
}

/// An item of `volumes`, known to have the name that its type needs and no other.
#[derive(Deserialize)]
#[serde(try_from = "TypedFields")]
pub struct TypedVolume {
    fields: TypedFields,
    source_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TypedFields {
    name: String,
    mount_path: String,
    #[serde(default)]
    r#type: VolumeType,
    claim_name: Option<String>,
    cm_name: Option<String>,
    secret_name: Option<String>,
    default_mode: Option<u16>,
    items: Option<Vec<Item>>,
    #[serde(default)]
    medium: Medium,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
enum VolumeType {
    #[default]
    EmptyDir,
    Pvc,
    ConfigMap,
    Secret,
}

impl TryFrom<TypedFields> for TypedVolume {
    type Error = &'static str;

    fn try_from(fields: TypedFields) -> Result<Self, Self::Error> {
        let source_name =
            match (fields.r#type, &fields.claim_name, &fields.cm_name, &fields.secret_name) {
                (VolumeType::Pvc, name, ..) => {
                    name.clone().ok_or("names no claim; add `claimName`")?
                }
                (VolumeType::ConfigMap, _, name, _) => {
                    name.clone().ok_or("names no ConfigMap; add `cmName`")?
                }
                (VolumeType::Secret, .., name) => {
                    name.clone().ok_or("names no Secret; add `secretName`")?
                }
                (VolumeType::EmptyDir, None, None, None) => String::new(),
                // An empty folder in place of a claim would lose the data without a sign.
                (VolumeType::EmptyDir, ..) => {
                    return Err("needs a `type`; write `pvc`, `configMap` or `secret`");
                }
            };
        Ok(Self { fields, source_name })
    }
}

pub fn typed_volumes(typed: &[TypedVolume]) -> Volumes {
    let mut volumes = Volumes::default();
    for TypedVolume { fields, source_name } in typed {
        let projection = (fields.default_mode, &fields.items);
        let source = match fields.r#type {
            VolumeType::Pvc => Source::Claim(source_name),
            VolumeType::ConfigMap => Source::ConfigMap(source_name, projection),
            VolumeType::Secret => Source::Secret(source_name, projection),
            VolumeType::EmptyDir => Source::EmptyDir(fields.medium),
        };
        volumes.mount(&fields.name, source, &fields.mount_path, None);
    }
    volumes
}
