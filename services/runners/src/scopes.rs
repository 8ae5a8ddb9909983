//! Gathers what a run's templates can see.

use std::collections::BTreeMap;

use errand_connector::expr::{Scope, Variable};
use errand_connector::text;
use jiff::ZonedDateTime;

use crate::{Context, Job, RunError};

/// The declared credentials that are set, by name.
pub(crate) type Credentials = BTreeMap<String, Vec<u8>>;

impl Job<'_> {
    pub(crate) fn now(&self) -> ZonedDateTime {
        self.started_at.to_zoned_datetime(self.definition.skill.timezone.clone())
    }

    /// What is known before the run starts.
    pub(crate) fn fixed_scope(&self) -> Scope {
        let scope = Scope::new(&self.inputs, &self.config).at(&self.now());
        scope.sharing(Variable::Payload, &self.payload).with(Variable::Uuid, self.seed.as_str())
    }

    /// The scope of expressions: no credentials, and no cursor yet.
    pub(crate) async fn scope(&self, context: &dyn Context) -> Result<Scope, RunError> {
        let skill = &self.definition.skill;
        let mut scope = self.fixed_scope();
        match &skill.cursor {
            Some(cursor) => scope.name_cursor(&cursor.resolve(&scope)?),
            None => {
                for meta in &skill.metas {
                    let name = meta.name(&scope)?;
                    scope.set_meta(&name, context.cursor(&name).await?.unwrap_or_default());
                }
            }
        }
        Ok(scope)
    }

    /// Fails, with the way to set it, if a required one is missing.
    pub(crate) async fn credentials(
        &self,
        scope: &Scope,
        context: &dyn Context,
    ) -> Result<Credentials, RunError> {
        let wanted = self.definition.skill.credentials.wanted(scope)?;
        let found = context.credentials(&wanted).await?;
        if let Some(missing) =
            wanted.iter().find(|wanted| !wanted.optional && !found.contains_key(&wanted.name))
        {
            let manifest = &self.definition.manifest;
            return Err(RunError::Fail(manifest.missing_credential(missing, &self.instance)));
        }
        for (name, value) in &found {
            context.secrets().add(name, &text::lenient(value));
        }
        Ok(found)
    }
}
