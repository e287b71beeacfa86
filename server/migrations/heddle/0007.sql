-- The latest OAuth tokens of a login whose refresh token is replaced with each use.
create table oauth_tokens (
    login text primary key,
    sealed text not null
);
