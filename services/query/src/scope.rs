//! All that one caller may read: its own instance, and other instances as schemas.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use errand_connector::nearest;
use errand_connector::text::excerpt;

use crate::catalog::{Catalog, Entry, in_sql};
use crate::{Error, Schema, Source, Sources};

#[derive(Clone, Default)]
pub struct Scope {
    pub own: Option<Arc<dyn Source>>,
    pub others: Option<Arc<dyn Sources>>,
    /// The ids of the tables that queries have named.
    pub found: Arc<Mutex<BTreeSet<String>>>,
}

/// One instance of a scope.
#[derive(Clone)]
pub struct Member {
    pub source: Arc<dyn Source>,
    /// `gmail@work`. Empty for the caller's own instance.
    pub name: String,
    /// `gmail_work`, or `name` if that would stand for two instances.
    short: String,
}

impl Scope {
    /// The caller's own instance comes first.
    pub async fn members(&self) -> Result<Vec<Member>, String> {
        let schemas = match &self.others {
            Some(others) => others.schemas().await?,
            None => Vec::new(),
        };
        let shorten = |name: &str| name.replace(['-', '@'], "_");
        let mut uses = HashMap::<String, usize>::new();
        for schema in &schemas {
            *uses.entry(shorten(&schema.name)).or_default() += 1;
        }
        let others = schemas.into_iter().map(|Schema { name, source }| {
            let short = Some(shorten(&name)).filter(|short| uses[short] == 1);
            Member { source, short: short.unwrap_or_else(|| name.clone()), name }
        });
        Ok(self.own.clone().map(Member::own).into_iter().chain(others).collect())
    }

    pub async fn entries(&self) -> Result<Vec<Entry>, String> {
        let mut entries = Vec::new();
        for member in self.members().await? {
            entries.extend(Catalog::of(&member).await?.0);
        }
        Ok(entries)
    }

    /// `name` is `TABLE` or `SCHEMA.TABLE`, with no quotes.
    pub async fn find(&self, name: &str) -> Result<Entry, Error> {
        let members = self.members().await.map_err(Error::Data)?;
        let (schema, table) = name.split_once('.').unwrap_or(("", name));
        let own = members.first().filter(|member| member.name.is_empty());
        let called = || members.iter().filter(|member| member.is_called(schema));
        let named = called().find(|member| member.name == schema).or_else(|| called().next());
        let main = own.filter(|_| schema.eq_ignore_ascii_case("main"));
        for (member, name) in [(own, name), (named.or(main), table)] {
            if let Some(member) = member
                && let Some(entry) = Catalog::of(member).await.map_err(Error::Data)?.take(name)
            {
                self.found.lock().unwrap_or_else(PoisonError::into_inner).insert(entry.id());
                return Ok(entry);
            }
        }
        let entries = self.entries().await.map_err(Error::Data)?;
        let namesakes: Vec<String> =
            entries.iter().filter(|entry| entry.is_called(table)).map(Entry::in_sql).collect();
        let advice = match &namesakes[..] {
            [only] => format!("Did you mean `{only}`?"),
            [_, ..] => format!("Choose from: {}", excerpt(&namesakes.join(", "), 1000)),
            [] => {
                let known: Vec<String> = entries.iter().map(Entry::in_sql).collect();
                nearest(name, known.iter().map(String::as_str))
            }
        };
        Err(Error::Query(format!("there is no table `{}`. {advice}", excerpt(name, 200))))
    }
}

impl Member {
    fn own(source: Arc<dyn Source>) -> Self {
        Self { source, name: String::new(), short: String::new() }
    }

    fn is_called(&self, name: &str) -> bool {
        !name.is_empty()
            && [&self.name, &self.short].iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// What goes before the name of one of its tables: `gmail.`, or nothing.
    pub fn qualifier(&self) -> String {
        if self.name.is_empty() { String::new() } else { in_sql(&self.short) + "." }
    }

    /// What goes before the path of one of its files: `gmail/`, or nothing.
    pub fn root(&self) -> String {
        match self.name.split('@').next().unwrap_or_default() {
            "" => String::new(),
            connector => format!("{connector}/"),
        }
    }
}
