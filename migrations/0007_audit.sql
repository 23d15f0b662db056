-- Who changed what.

CREATE TABLE audit_log (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at          timestamptz NOT NULL,
    actor       text NOT NULL,
    action      text NOT NULL,
    summary     text NOT NULL,
    host_id     bigint REFERENCES hosts,
    incident_id bigint REFERENCES incidents
);
-- The audit log is never thinned, so each of its filters has an index, in the order in which it is listed.
CREATE INDEX audit_log_actor ON audit_log (actor, id);
CREATE INDEX audit_log_action ON audit_log (action, id);
CREATE INDEX audit_log_family ON audit_log (split_part(action, '.', 1), id);
CREATE INDEX audit_log_host ON audit_log (host_id, id) WHERE host_id IS NOT NULL;
CREATE INDEX audit_log_at ON audit_log (at);
CREATE INDEX audit_log_host_timeline ON audit_log (host_id, at) WHERE host_id IS NOT NULL;
CREATE INDEX audit_log_incident ON audit_log (incident_id) WHERE incident_id IS NOT NULL;
