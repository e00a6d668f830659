//! A dump of format version 2, which every later release must be able to finish.
//! It is what `sample::fill` wrote in release 2, and never changes.

#[path = "../../../storage-sqlite/tests/fixtures/format_2/mod.rs"]
mod sample;

use anyhow::Result;
use diesel::RunQueryDsl;
use diesel::sql_types::Text;
use storage_core::ManualClock;
use storage_postgres::PostgresStore;

use crate::support::Schema;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-2.sql");
/// Stands for the schema's name, which one function has as a setting.
const SCHEMA: &str = "{schema}";

fn restore() -> Result<(Schema, PostgresStore, ManualClock)> {
    let (schema, clock) = (Schema::new()?, sample::clock());
    schema.execute(&std::fs::read_to_string(SAMPLE)?.replace(SCHEMA, &schema.name))?;
    let store = schema.builder().clock(clock.clone()).open()?;
    Ok((schema, store, clock))
}

/// A line for each object in `schema`, with all that defines it.
fn objects(schema: &Schema) -> Result<Vec<String>> {
    let sql = "
        WITH own AS (SELECT * FROM pg_class WHERE relnamespace = current_schema()::regnamespace)
        SELECT concat_ws(' ', relname, relkind, relpersistence, relreplident, reloptions,
            pg_get_indexdef(oid), pg_get_viewdef(oid),
            ARRAY(SELECT unnest(coalesce(relacl, acldefault('r', relowner)))::text ORDER BY 1))
        FROM own
        UNION ALL
        SELECT concat_ws(' ', relname, attnum, attname, format_type(atttypid, atttypmod), attnotnull,
            attcollation::regcollation, attstorage, attidentity, pg_get_expr(adbin, adrelid))
        FROM own JOIN pg_attribute ON attrelid = own.oid AND attnum > 0
        LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        UNION ALL
        SELECT concat_ws(' ', relname, seqtypid::regtype, seqstart, seqincrement, seqcache, seqcycle)
        FROM own JOIN pg_sequence ON seqrelid = own.oid
        UNION ALL
        SELECT concat_ws(' ', relname, conname, pg_get_constraintdef(it.oid))
        FROM own JOIN pg_constraint it ON conrelid = own.oid
        UNION ALL
        SELECT concat_ws(' ', pg_get_triggerdef(it.oid), tgenabled)
        FROM own JOIN pg_trigger it ON tgrelid = own.oid
        UNION ALL
        SELECT concat_ws(' ', pg_get_functiondef(oid),
            ARRAY(SELECT unnest(coalesce(proacl, acldefault('f', proowner)))::text ORDER BY 1))
        FROM pg_proc WHERE pronamespace = current_schema()::regnamespace
        UNION ALL
        SELECT concat_ws(' ', 'format', version, oldest_compatible) FROM outbox_migrations";
    let lines: Vec<String> = diesel::dsl::sql::<Text>(sql).load(&mut schema.connect()?)?;
    Ok(Vec::from_iter(
        lines.iter().map(|it| it.replace(&schema.name, SCHEMA)),
    ))
}

#[test]
#[ignore = "needs a server"]
fn todays_code_writes_the_same() -> Result<()> {
    let (schema, clock) = (Schema::new()?, sample::clock());
    let store = schema.builder().clock(clock.clone()).migrate()?;
    let save = || sample::check_contents(&store);
    sample::fill(&store, &clock, |sql| schema.execute(sql), save)
}

#[test]
#[ignore = "needs a server"]
fn its_schema_is_what_the_migrations_make() -> Result<()> {
    let ((schema, ..), fresh) = (restore()?, Schema::new()?);
    fresh.builder().migrate()?;
    let (sample, today) = (objects(&schema)?, objects(&fresh)?);
    assert_eq!(sample::differences(&sample, &today).join("\n"), "");
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn it_reads_as_it_was_written_and_knows_its_keys() -> Result<()> {
    let (schema, store, _clock) = restore()?;
    sample::check_contents(&store)?;
    sample::check_keys(&store, |sql| schema.execute(sql))
}

#[test]
#[ignore = "needs a server"]
fn its_work_goes_on() -> Result<()> {
    let (_schema, store, clock) = restore()?;
    sample::check_work(&store, &clock)
}
