-- The public way to put a job from plain SQL: an insert into a view that has no rows. Its columns
-- never change. No literal here has a backslash, whose meaning depends on the caller's settings.

CREATE VIEW outbox_put AS SELECT
    NULL::text AS name, NULL::text AS payload, NULL::bytea AS payload_bytes,
    NULL::bigint AS schema_version, NULL::text AS priority, NULL::bigint AS delay_ms,
    NULL::bigint AS due_at_ms, NULL::text AS unique_key, NULL::text AS ordering_key,
    NULL::text AS group_name, NULL::text AS headers,
    -- For RETURNING.
    NULL::uuid AS id, NULL::boolean AS created
WHERE false;

-- As a replica a session fires no trigger, and the job would be lost unseen. The cast then fails with
-- this text. It calls none of our functions, which the caller may not be allowed to run.
ALTER VIEW outbox_put ALTER COLUMN created SET DEFAULT
    CASE WHEN current_setting('session_replication_role') = 'replica' THEN
        ('outbox_put cannot store a job while session_replication_role is '
            || current_setting('session_replication_role'))::boolean
    END;

CREATE FUNCTION outbox_refuse(_problem text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = 'outbox_put' || _problem;
END
$$;

-- Whether a name or a key has 1 to `_most_bytes` bytes and no control character. Null for null.
CREATE FUNCTION outbox_is_valid_text(_text text, _most_bytes int) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT octet_length(_text) BETWEEN 1 AND _most_bytes
        AND _text COLLATE "C" !~ ('[' || chr(1) || '-' || chr(31) || chr(127) || '-' || chr(159) || ']')
$$;

-- A field of headers or of a fingerprint: its length in four bytes, then itself.
CREATE FUNCTION outbox_sized(_bytes bytea) RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
    SELECT int4send(octet_length(_bytes)) || _bytes
$$;

-- The stored form of a JSON object of strings: each name and value, in the order of the names.
CREATE FUNCTION outbox_encode_headers(_json text) RETURNS bytea LANGUAGE plpgsql STRICT AS $$
DECLARE
    _slash constant text := chr(92);
    _headers jsonb;
    _encoded bytea;
    _bytes bigint;
    _all_strings boolean;
    _names_valid boolean;
BEGIN
    IF octet_length(_json) > 1048576 THEN
        PERFORM outbox_refuse(
            '.headers must have at most 1048576 bytes of JSON, and 65536 of names and values');
    END IF;
    BEGIN
        -- No text can hold a NUL, so it crosses the parser as the characters 1 and 3, and a 1 as
        -- 1 and 2. Escaped backslashes are first spelt so that they cannot start an escape.
        _headers := replace(replace(replace(_json,
            _slash || _slash, _slash || 'u005c'),
            _slash || 'u0001', _slash || 'u0001' || _slash || 'u0002'),
            _slash || 'u0000', _slash || 'u0001' || _slash || 'u0003')::jsonb;
    EXCEPTION WHEN data_exception OR statement_too_complex THEN
        _headers := NULL;
    END;

    IF jsonb_typeof(_headers) = 'object' THEN
        SELECT string_agg(outbox_sized(name) || outbox_sized(content), '' ORDER BY name),
               sum(octet_length(name) + octet_length(content)),
               bool_and(jsonb_typeof(value) = 'string'), bool_and(outbox_is_valid_text(key, 65536))
        INTO _encoded, _bytes, _all_strings, _names_valid
        FROM jsonb_each(_headers), convert_to(key, 'UTF8') name, decode(
            replace(replace(replace(value #>> '{}',
                _slash, _slash || _slash), chr(1) || chr(3), _slash || '000'), chr(1) || chr(2), chr(1)),
            'escape') content;
    ELSE
        _all_strings := false;
    END IF;

    IF NOT _all_strings THEN
        PERFORM outbox_refuse('.headers must be the text of a JSON object of strings');
    ELSIF _bytes > 65536 THEN
        PERFORM outbox_refuse('.headers must have at most 65536 bytes of names and values');
    ELSIF NOT _names_valid THEN
        PERFORM outbox_refuse('.headers must have no name that is empty or has a control character');
    END IF;
    RETURN _encoded;
END
$$;

-- Byte for byte what storage-core computes for a unique put.
CREATE FUNCTION outbox_fingerprint(
    _name text, _version bigint, _payload bytea, _ordering_key text, _instant bigint
) RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT decode('01', 'hex') || sha256(
        outbox_sized(convert_to(_name, 'UTF8')) || substr(int8send(_version), 5)
        || outbox_sized(_payload)
        || coalesce(decode('01', 'hex') || outbox_sized(convert_to(_ordering_key, 'UTF8')),
                    decode('00', 'hex'))
        || coalesce(decode('01', 'hex') || int8send(_instant), decode('00', 'hex')))
$$;

-- Returns the job that `_key` belongs to, which is `_id` if the key is new.
CREATE FUNCTION outbox_reserve_key(_id uuid, _key text, _fingerprint bytea) RETURNS uuid
LANGUAGE plpgsql AS $$
DECLARE
    _owner uuid;
    _conflicts boolean;
BEGIN
    SELECT ids[1], conflicts INTO _owner, _conflicts
    FROM outbox_reserve_keys(ARRAY[_id], '{0}', ARRAY[_key], ARRAY[_fingerprint]);
    IF _conflicts THEN
        RAISE unique_violation USING MESSAGE = format(
            'outbox_put.unique_key %s belongs to job %s, which had other content; '
            'repeat that content or use a new key', to_json(_key), _owner);
    END IF;
    RETURN _owner;
END
$$;

-- What is wrong with the optional columns of a row, or null.
CREATE FUNCTION outbox_check_options(_row outbox_put, _now bigint) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN _row.schema_version NOT BETWEEN 1 AND 4294967295 THEN
            '.schema_version must be a whole number from 1 to 4294967295'
        WHEN _row.priority NOT IN ('high', 'normal', 'low') THEN
            '.priority must be high, normal or low'
        WHEN _row.delay_ms IS NOT NULL AND _row.due_at_ms IS NOT NULL THEN
            ' takes at most one of delay_ms and due_at_ms'
        WHEN _row.delay_ms NOT BETWEEN 0 AND 253402300799999 - _now THEN
            '.delay_ms must be a whole number from 0, and end by the year 9999'
        WHEN _row.due_at_ms NOT BETWEEN 0 AND 253402300799999 THEN
            '.due_at_ms must be a whole number from 0 to 253402300799999'
        WHEN NOT outbox_is_valid_text(_row.unique_key, 1024) THEN
            '.unique_key must be 1 to 1024 bytes of UTF-8 text without control characters'
        WHEN NOT outbox_is_valid_text(_row.ordering_key, 1024) THEN
            '.ordering_key must be 1 to 1024 bytes of UTF-8 text without control characters'
        WHEN NOT outbox_is_valid_text(_row.group_name, 1024) THEN
            '.group_name must be 1 to 1024 bytes of UTF-8 text without control characters'
        WHEN _row.id IS NOT NULL OR _row.created IS NOT NULL THEN
            '.id and created cannot be given; they are for RETURNING'
    END
$$;

-- It has its owner's rights, so that a role can be granted the view and nothing else. It runs for
-- each row, so a row without options takes as few steps as it can.
CREATE FUNCTION outbox_put_row() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    -- The id must come before the clock; see places.sql.
    _xid xid8 := pg_current_xact_id();
    _now bigint := outbox_read_clock(NULL);
    _seq bigint := nextval('outbox_put_order');
    _id uuid := outbox_make_id(_now, _seq);
    _problem text;
    _priority smallint := 2;
    _due bigint := _now;
    _headers bytea;
BEGIN
    -- On another table, the types of the columns could run their owner's code with these rights.
    IF TG_RELID <> 'outbox_put'::regclass THEN
        RAISE insufficient_privilege USING MESSAGE = 'outbox_put_row serves outbox_put alone';
    END IF;

    _problem := CASE
        WHEN NEW.name IS NULL THEN '.name is missing; give 1 to 255 bytes of text'
        WHEN NOT outbox_is_valid_text(NEW.name, 255) THEN
            '.name must be 1 to 255 bytes of UTF-8 text without control characters'
        WHEN NEW.name = 'outbox.fanout' THEN
            '.name "outbox.fanout" is reserved for fan-out; use another'
        WHEN (NEW.payload IS NULL) = (NEW.payload_bytes IS NULL) THEN
            ' needs exactly one of payload and payload_bytes'
        WHEN octet_length(NEW.payload) > 16777216 THEN '.payload must have at most 16777216 bytes'
        WHEN octet_length(NEW.payload_bytes) > 16777216 THEN
            '.payload_bytes must have at most 16777216 bytes'
    END;

    IF num_nonnulls(_problem, NEW.schema_version, NEW.priority, NEW.delay_ms, NEW.due_at_ms,
        NEW.unique_key, NEW.ordering_key, NEW.group_name, NEW.headers, NEW.id, NEW.created) > 0
    THEN
        _problem := coalesce(_problem, outbox_check_options(NEW, _now));
        IF _problem IS NOT NULL THEN
            PERFORM outbox_refuse(_problem);
        END IF;
        _priority := CASE NEW.priority WHEN 'high' THEN 1 WHEN 'low' THEN 3 ELSE 2 END;
        _due := coalesce(NEW.due_at_ms, _now + NEW.delay_ms, _now);
        _headers := outbox_encode_headers(NEW.headers);

        IF NEW.unique_key IS NOT NULL THEN
            NEW.id := outbox_reserve_key(_id, NEW.unique_key, outbox_fingerprint(
                NEW.name, coalesce(NEW.schema_version, 1),
                coalesce(NEW.payload_bytes, convert_to(NEW.payload, 'UTF8')),
                NEW.ordering_key, NEW.due_at_ms));
            IF NEW.id <> _id THEN
                NEW.created := false;
                RETURN NEW;
            END IF;
        END IF;
        IF NEW.ordering_key IS NOT NULL OR _due < _now THEN
            PERFORM outbox_announce_jobs(ARRAY[(NEW.name, coalesce(NEW.schema_version, 1),
                _priority, _due, _seq, NEW.ordering_key)::outbox_entry]);
        END IF;
    END IF;

    INSERT INTO outbox_jobs
        (id, seq, name, version, priority, due, waits, ordering_key, group_name, headers, payload)
    VALUES (_id, _seq, NEW.name, coalesce(NEW.schema_version, 1), _priority, _due,
            NEW.ordering_key IS NOT NULL, NEW.ordering_key, NEW.group_name, coalesce(_headers, ''),
            coalesce(NEW.payload_bytes, convert_to(NEW.payload, 'UTF8')));
    IF coalesce(nullif(current_setting('outbox.notify', true), '')::boolean, true) THEN
        NOTIFY outbox_new_work;
    END IF;
    NEW.id := _id;
    NEW.created := true;
    RETURN NEW;
END
$$;

-- The caller's own schemas and temporary tables must not stand in for the outbox's.
DO $$
BEGIN
    EXECUTE format('ALTER FUNCTION outbox_put_row SET search_path = %I, pg_temp', current_schema());
END
$$;

CREATE TRIGGER outbox_put_row INSTEAD OF INSERT ON outbox_put
FOR EACH ROW EXECUTE FUNCTION outbox_put_row();
