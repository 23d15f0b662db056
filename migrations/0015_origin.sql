-- How a server notices that its database was restored from a dump. pg_restore makes the tables anew, so they
-- get other object ids. A failover and pg_upgrade keep them.
CREATE FUNCTION table_ids() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT concat_ws(' ', 'users'::regclass::oid, 'hosts'::regclass::oid, 'automation'::regclass::oid)
$$;

CREATE TABLE origin (
    only_row  boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    table_ids text NOT NULL
);
INSERT INTO origin (table_ids) VALUES (table_ids());
