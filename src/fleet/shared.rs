//! An object that revisions, plans and passes share until one of them changes it.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use super::{Fingerprint, Object};

#[derive(Clone, Debug)]
pub struct Shared {
    inner: Arc<(Object, OnceLock<Fingerprint>)>,
}

impl Shared {
    /// Worked out once.
    pub fn fingerprint(&self) -> Fingerprint {
        *self.inner.1.get_or_init(|| Fingerprint::of(&self.inner.0))
    }

    pub fn to_object(&self) -> Object {
        self.inner.0.clone()
    }
}

impl From<Object> for Shared {
    fn from(object: Object) -> Self {
        Self { inner: Arc::new((object, OnceLock::new())) }
    }
}

impl Deref for Shared {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.inner.0
    }
}

impl DerefMut for Shared {
    fn deref_mut(&mut self) -> &mut Object {
        let (object, fingerprint) = Arc::make_mut(&mut self.inner);
        fingerprint.take();
        object
    }
}

impl PartialEq for Shared {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inner, &other.inner) || self.inner.0 == other.inner.0
    }
}
