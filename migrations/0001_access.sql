-- Who may call the server. Secrets are random and long, so a plain SHA-256 of each is all that is kept.
-- No column anywhere defaults to now(): the server passes in its own clock, which tests can move.

CREATE TABLE users (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name          text NOT NULL,
    -- Null for an account that can only sign in by a one-time link, or by single sign-on.
    password_hash text,
    role          text NOT NULL,
    -- Who they are at an identity provider. Null for a local user.
    issuer        text CHECK (issuer IS NULL OR password_hash IS NULL),
    subject       text CHECK ((subject IS NULL) = (issuer IS NULL)),
    created_at    timestamptz NOT NULL,
    UNIQUE (issuer, subject)
);
CREATE UNIQUE INDEX users_name ON users (lower(name));

-- Removed users whom single sign-on would otherwise add again.
CREATE TABLE barred_users (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name      text NOT NULL,
    issuer    text NOT NULL,
    subject   text NOT NULL,
    barred_by text NOT NULL,
    barred_at timestamptz NOT NULL,
    UNIQUE (issuer, subject)
);

-- Browsers that are away at the identity provider.
CREATE TABLE oidc_sign_ins (
    secret_hash bytea PRIMARY KEY,
    return_to   text NOT NULL,
    expires_at  timestamptz NOT NULL
);

CREATE TABLE sessions (
    secret_hash bytea PRIMARY KEY,
    user_id     bigint NOT NULL REFERENCES users ON DELETE CASCADE,
    method      text NOT NULL,
    csrf_token  text NOT NULL,
    expires_at  timestamptz NOT NULL
);

CREATE TABLE one_time_links (
    secret_hash bytea PRIMARY KEY,
    -- Null for a link that sets up the first administrator.
    user_id     bigint REFERENCES users ON DELETE CASCADE,
    expires_at  timestamptz NOT NULL
);

CREATE TABLE sign_in_attempts (
    subject    text PRIMARY KEY,
    count      integer NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE tokens (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name         text NOT NULL,
    kind         text NOT NULL,
    role         text CHECK ((role IS NOT NULL) = (kind = 'api')),
    labels       jsonb NOT NULL DEFAULT '{}' CHECK (kind = 'join' OR labels = '{}'),
    secret_hash  bytea NOT NULL UNIQUE,
    -- Whether it came from the server's environment.
    seeded       boolean NOT NULL DEFAULT false,
    created_by   text NOT NULL,
    -- The user who made it, themselves or through other tokens. It can do no more than they can.
    owner_id     bigint REFERENCES users ON DELETE SET NULL,
    created_at   timestamptz NOT NULL,
    expires_at   timestamptz,
    last_used_at timestamptz,
    -- The row stays, so that a restart cannot seed a revoked token again.
    revoked_at   timestamptz
);

-- The certificate that the server made for itself. Servers that share a database share its pin.
CREATE TABLE own_certificate (
    only_row    boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    certificate bytea NOT NULL,
    private_key bytea NOT NULL
);
