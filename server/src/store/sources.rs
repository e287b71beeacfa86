//! What sources have used of their Rate Limit, and of their threads.

use anyhow::Result;
use heddle_engine::Budget;
use heddle_model::{Span, Time, UsageSample};
use sqlx::AnyConnection;

use super::{Store, insert, parse_all};

pub(super) async fn write(connection: &mut AnyConnection, budgets: &[(String, Budget)]) -> Result<()> {
    let row = |(source, budget): &(String, Budget)| {
        Ok([source.as_str().into(), budget.expires_at.0.into(), serde_json::to_string(budget)?.into()])
    };
    let rows = budgets.iter().map(row).collect::<Result<Vec<_>>>()?;
    insert(connection, "budgets", ["source", "expires_at", "body"], 1, rows).await
}

/// With the sample that tells how the day began.
fn usage_kept_from(now: Time) -> i64 {
    now.0 - (Span::DAY.0 + UsageSample::LASTS.0) as i64
}

/// Merges samples that lie closer than a chart of their age could show. The last of each such stretch stays, since it
/// tells what followed.
fn thinned(samples: Vec<UsageSample>, now: Time) -> Vec<UsageSample> {
    const PARTS: u64 = 200;
    let (mut kept, mut rest) = (Vec::<UsageSample>::new(), &samples[..]);
    while let Some(first) = rest.first() {
        let width = Span((now - first.time).0 / PARTS).min(UsageSample::LASTS);
        let stretch;
        (stretch, rest) = rest.split_at(rest.partition_point(|sample| sample.time <= first.time + width).max(1));
        let (earlier, last) = stretch.split_at(stretch.len() - 1);
        kept.extend(earlier.iter().copied().reduce(UsageSample::highest).iter().chain(last));
    }
    kept
}

impl Store {
    pub async fn budgets(&self) -> Result<Vec<(String, Budget)>> {
        let rows = sqlx::query_as("select source, body from budgets").fetch_all(&self.readers).await?;
        rows.into_iter().map(|(source, body): (String, String)| Ok((source, serde_json::from_str(&body)?))).collect()
    }

    pub async fn sealed_token(&self, login: &str) -> Result<Option<String>> {
        Ok(sqlx::query_scalar("select sealed from oauth_tokens where login = $1")
            .bind(login)
            .fetch_optional(&self.readers)
            .await?)
    }

    pub async fn save_sealed_token(&self, login: &str, sealed: String) -> Result<()> {
        insert(
            &mut *self.writer.acquire().await?,
            "oauth_tokens",
            ["login", "sealed"],
            1,
            vec![[login.into(), sealed.into()]],
        )
        .await
    }

    pub async fn add_usage(&self, samples: Vec<(String, UsageSample)>) -> Result<()> {
        let row = |(source, sample): (String, UsageSample)| {
            Ok([source.into(), sample.time.0.into(), serde_json::to_string(&sample)?.into()])
        };
        let rows = samples.into_iter().map(row).collect::<Result<Vec<_>>>()?;
        insert(&mut *self.writer.acquire().await?, "source_usage", ["source", "sampled_at", "body"], 2, rows).await
    }

    /// Of the last day, oldest first.
    pub async fn usage(&self, source_id: &str, now: Time) -> Result<Vec<UsageSample>> {
        let select = "select body from source_usage where source = $1 and sampled_at >= $2 order by sampled_at";
        let bodies = sqlx::query_scalar(select).bind(source_id).bind(usage_kept_from(now)).fetch_all(&self.readers);
        Ok(thinned(parse_all(bodies.await?)?, now))
    }

    pub async fn forget_usage(&self, now: Time) -> Result<()> {
        let delete = |sql, time: i64| sqlx::query(sql).bind(time).execute(&self.writer);
        delete("delete from budgets where expires_at < $1", now.0).await?;
        delete("delete from source_usage where sampled_at < $1", usage_kept_from(now)).await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_day_is_thinned_to_what_a_chart_can_show_and_keeps_its_peak_and_its_end() {
        let sample = |second: u32| UsageSample {
            time: Time(i64::from(second) * 1_000),
            threads: if second == 1_234 { 50 } else { second % 3 },
            ..UsageSample::default()
        };
        let kept = thinned((0..86_400).map(sample).collect(), Time(86_400_000));
        assert!(kept.len() < 3_000 && kept.is_sorted_by_key(|sample| sample.time), "{}", kept.len());
        assert_eq!((kept.iter().map(|sample| sample.threads).max(), kept.last()), (Some(50), Some(&sample(86_399))));
    }
}
