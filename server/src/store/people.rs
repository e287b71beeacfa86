//! Users and their sessions.

use anyhow::Result;
use heddle_model::Time;

use super::{Store, insert};

impl Store {
    pub async fn has_users(&self) -> Result<bool> {
        let users: i64 = sqlx::query_scalar("select count(*) from users").fetch_one(&self.readers).await?;
        Ok(users > 0)
    }

    /// Makes this the only user, and signs everyone out.
    pub async fn set_administrator(&self, name: &str, password_hash: String) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        sqlx::query("delete from sessions").execute(&mut *transaction).await?;
        sqlx::query("delete from users").execute(&mut *transaction).await?;
        insert(&mut transaction, "users", ["name", "password_hash"], 1, vec![[name.into(), password_hash.into()]])
            .await?;
        Ok(transaction.commit().await?)
    }

    /// A user's name as it is stored, and the hash of the password.
    pub async fn user(&self, name: &str) -> Result<Option<(String, String)>> {
        let select = sqlx::query_as("select name, password_hash from users where lower(name) = lower($1)");
        Ok(select.bind(name).fetch_optional(&self.readers).await?)
    }

    pub async fn open_session(&self, token_hash: String, user: &str, now: Time, expires: Time) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        sqlx::query("delete from sessions where expires_at <= $1").bind(now.0).execute(&mut *transaction).await?;
        let session = [token_hash.into(), user.into(), expires.0.into()];
        insert(&mut transaction, "sessions", ["token_hash", "user_name", "expires_at"], 1, vec![session]).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn session_user(&self, token_hash: &str, now: Time) -> Result<Option<String>> {
        let select = sqlx::query_scalar("select user_name from sessions where token_hash = $1 and expires_at > $2");
        Ok(select.bind(token_hash).bind(now.0).fetch_optional(&self.readers).await?)
    }

    pub async fn close_session(&self, token_hash: &str) -> Result<()> {
        sqlx::query("delete from sessions where token_hash = $1").bind(token_hash).execute(&self.writer).await?;
        Ok(())
    }
}
