//! Users, their sessions, and tokens.

use anyhow::{Context, Result};
use heddle_model::{Page, Role, Time, Token, User};
use xxhash_rust::xxh3::xxh3_64;

use super::{Cell, Store, insert, parse_all};

pub struct Account {
    pub user: User,
    pub password_hash: Option<String>,
    pub subject: Option<String>,
}

type AccountRow = (String, String, Option<String>, Option<String>, Option<i64>);

const ACCOUNTS: &str = "select name, role, password_hash, subject, signed_in_at from users";

fn account((name, role, password_hash, subject, signed_in_at): AccountRow) -> Result<Account> {
    let role = Role::ALL.into_iter().find(|known| known.name() == role).context("a user has an unknown role")?;
    // The salt of the password's hash keeps this from telling anything. JavaScript holds 48 bits exactly.
    let version = (xxh3_64(format!("{} {password_hash:?} {subject:?}", role.name()).as_bytes()) >> 16) as i64;
    let user = User { name, role, single_sign_on: subject.is_some(), signed_in_at: signed_in_at.map(Time), version };
    Ok(Account { user, password_hash, subject })
}

impl Store {
    async fn accounts(&self, condition: &str, value: &str) -> Result<Vec<Account>> {
        // PostgreSQL refuses NUL in text, and no name has one.
        let select = sqlx::query_as(sqlx::AssertSqlSafe(format!("{ACCOUNTS} where {condition} order by lower(name)")));
        select.bind(value.replace('\0', "\n")).fetch_all(&self.readers).await?.into_iter().map(account).collect()
    }

    pub async fn users(&self) -> Result<Vec<User>> {
        Ok(self.accounts("name <> $1", "").await?.into_iter().map(|account| account.user).collect())
    }

    /// Finds an account by name, in any letter case.
    pub async fn account(&self, name: &str) -> Result<Option<Account>> {
        Ok(self.accounts("lower(name) = lower($1)", name).await?.pop())
    }

    pub async fn account_of_subject(&self, subject: &str) -> Result<Option<Account>> {
        Ok(self.accounts("subject = $1", subject).await?.pop())
    }

    pub async fn save_account(&self, account: &Account, ends_sessions: bool) -> Result<()> {
        let (Account { user, password_hash, subject }, mut transaction) = (account, self.writer.begin().await?);
        if ends_sessions {
            sqlx::query("delete from sessions where user_name = $1")
                .bind(&user.name)
                .execute(&mut *transaction)
                .await?;
        }
        let [hash, subject] = [password_hash, subject].map(|text| Cell::Text(text.clone()));
        let row = [user.name.as_str().into(), user.role.name().into(), hash, subject];
        insert(&mut transaction, "users", ["name", "role", "password_hash", "subject"], 1, vec![row]).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn delete_user(&self, name: &str) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        for delete in ["delete from sessions where user_name = $1", "delete from users where name = $1"] {
            sqlx::query(delete).bind(name).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn open_session(&self, token_hash: String, user: &str, now: Time, expires: Time) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        sqlx::query("delete from sessions where expires_at <= $1").bind(now.0).execute(&mut *transaction).await?;
        let note = sqlx::query("update users set signed_in_at = $1 where name = $2");
        note.bind(now.0).bind(user).execute(&mut *transaction).await?;
        let session = [token_hash.into(), user.into(), expires.0.into()];
        insert(&mut transaction, "sessions", ["token_hash", "user_name", "expires_at"], 1, vec![session]).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn session_account(&self, token_hash: &str, now: Time) -> Result<Option<Account>> {
        let owner = format!("name = (select user_name from sessions where token_hash = $1 and expires_at > {})", now.0);
        Ok(self.accounts(&owner, token_hash).await?.pop())
    }

    pub async fn close_session(&self, token_hash: &str) -> Result<()> {
        sqlx::query("delete from sessions where token_hash = $1").bind(token_hash).execute(&self.writer).await?;
        Ok(())
    }

    pub async fn tokens(&self, name: Option<String>, offset: u64, limit: u64) -> Result<Page<Token>> {
        self.page("tokens where 1 = 1", &[("lower(name) = lower(?)", name)], "lower(name)", offset, limit).await
    }

    pub async fn token_by_hash(&self, token_hash: &str) -> Result<Option<Token>> {
        let select = sqlx::query_scalar("select body from tokens where token_hash = $1");
        Ok(parse_all(select.bind(token_hash).fetch_all(&self.readers).await?)?.pop())
    }

    pub async fn add_token(&self, token: &Token, token_hash: String) -> Result<()> {
        let row = [token.name.as_str().into(), token_hash.into(), serde_json::to_string(token)?.into()];
        insert(&mut *self.writer.acquire().await?, "tokens", ["name", "token_hash", "body"], 1, vec![row]).await
    }

    pub async fn delete_token(&self, name: &str) -> Result<()> {
        sqlx::query("delete from tokens where name = $1").bind(name).execute(&self.writer).await?;
        Ok(())
    }
}
