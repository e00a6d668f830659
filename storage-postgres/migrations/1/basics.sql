-- The injected time if there is one, and else the server's.
CREATE FUNCTION outbox_read_clock(_injected bigint) RETURNS bigint LANGUAGE sql AS $$
    SELECT coalesce(_injected, floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint)
$$;

-- `_delay` after `_now`, and at most the last millisecond of the year 9999.
CREATE FUNCTION outbox_time_after(_now bigint, _delay bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT least(_now + _delay, 253402300799999)
$$;

-- A UUIDv7: the time, 42 bits of `_seq` and 32 random bits. The ids of one millisecond ascend.
CREATE FUNCTION outbox_make_id(_now bigint, _seq bigint) RETURNS uuid LANGUAGE sql AS $$
    SELECT encode(
        int8send((_now << 16) | (7 << 12) | ((_seq >> 30) & 4095))
        || int8send((1::bigint << 63) | ((_seq & 1073741823) << 32)
            | floor(random() * 4294967296)::bigint),
        'hex')::uuid
$$;

CREATE FUNCTION outbox_job_state(_now bigint, _lease_end bigint, _blocked boolean, _due bigint)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN _lease_end > _now THEN 'processing'
        WHEN _blocked THEN 'blocked'
        WHEN _due > _now THEN 'scheduled'
        ELSE 'available'
    END
$$;
