//! Notes who read which data, and never the data.

use serde_json::Value;

use crate::{Instance, Result, Store};

impl Store {
    /// One entry for each of `reads`: the instance, if it is about one, and the detail.
    pub async fn note_reads(&self, actor: &str, reads: &[(Option<Instance>, Value)]) -> Result<()> {
        if reads.is_empty() {
            return Ok(());
        }
        let (mut connectors, mut instances, mut details) = (Vec::new(), Vec::new(), Vec::new());
        for (instance, detail) in reads {
            connectors.push(instance.as_ref().map(|instance| instance.connector.as_str()));
            instances.push(instance.as_ref().map(|instance| instance.name.as_str()));
            details.push(detail.to_string());
        }
        sqlx::query(
            "INSERT INTO audit (event, actor, connector, instance, detail)
            SELECT 'data-read', $1, * FROM unnest($2::text[], $3::text[], $4::text[])",
        )
        .bind(actor)
        .bind(connectors)
        .bind(instances)
        .bind(details)
        .execute(self.pool())
        .await?;
        Ok(())
    }
}
