-- Slurm and Kubernetes: what they last said, and which host is which node.

CREATE TABLE schedulers (
    kind         text PRIMARY KEY,
    cluster      text,
    reboots      boolean NOT NULL,
    -- When the last whole reading began, and why the last attempt at any reading failed.
    read_at      timestamptz,
    error        text,
    -- One server at a time talks to a scheduler, and a slow scheduler gets a rest.
    leased_to    uuid,
    leased_until timestamptz NOT NULL
);

-- A row is written only when it changes, or when it is read apart from the rest of its cluster.
CREATE TABLE scheduler_nodes (
    scheduler      text REFERENCES schedulers,
    cluster        text,
    node           text COLLATE "C",
    -- Null once the cluster no longer has it.
    sighting       jsonb,
    seen_at        timestamptz NOT NULL,
    held_outside   boolean GENERATED ALWAYS AS (sighting -> 'outside_holds' <> '[]') STORED,
    -- Why it could not be changed.
    error          text,
    -- The reason for gpuward's drain or taint, stored before that is placed. No other is ever lifted.
    mark           text,
    -- The wish that a reboot has been asked for, stored before asking so that it is asked for once.
    reboot_for     timestamptz,
    -- False where someone else had already asked for one.
    reboot_is_ours boolean NOT NULL DEFAULT false,
    PRIMARY KEY (scheduler, cluster, node)
);
CREATE INDEX scheduler_nodes_held_outside ON scheduler_nodes (scheduler) WHERE held_outside;

CREATE TABLE bindings (
    host_id      bigint PRIMARY KEY REFERENCES hosts,
    -- What the host called itself at first sight. Nothing that it says later can bind it. The name is null
    -- once an administrator has decided.
    first_name   text,
    first_labels jsonb NOT NULL DEFAULT '{}',
    -- The schedulers among whose nodes it was looked for in vain. Until then it may yet be one of them.
    sought_in    text[] NOT NULL DEFAULT '{}',
    scheduler    text,
    cluster      text,
    node         text COLLATE "C",
    bound_by     text,
    bound_at     timestamptz,
    -- What a repair wants done on the node, besides keeping it closed.
    wish         text NOT NULL DEFAULT 'nothing',
    wished_at    timestamptz,
    UNIQUE (scheduler, cluster, node),
    FOREIGN KEY (scheduler, cluster, node) REFERENCES scheduler_nodes MATCH FULL
);

CREATE VIEW bound_nodes AS
SELECT host_id, scheduler, nodes.cluster, node, sighting, held_outside, reboots,
       schedulers.cluster AS cluster_read, nodes.error, schedulers.error AS read_error,
       CASE WHEN schedulers.cluster = nodes.cluster THEN greatest(seen_at, read_at) ELSE seen_at END AS seen_at
FROM bindings JOIN scheduler_nodes nodes USING (scheduler, cluster, node) JOIN schedulers ON kind = scheduler;
