//! Users, tokens, the audit log, and one's own account.

mod account;
mod audit;
mod tokens;
mod users;

pub use account::{AccountPage, PasswordField};
pub use audit::AuditPage;
pub use tokens::TokensPage;
pub use users::UsersPage;
