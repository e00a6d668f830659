//! Every way to put a job, on both engines. The tests on PostgreSQL show as ignored unless they are
//! asked for:
//!
//! ```text
//! scripts/with-postgres cargo test -p storage-drivers --all-features -- --include-ignored
//! ```

mod agreement;
mod calls;
mod cancellation;
mod driver;
mod errors;
mod kit;
mod plain_sql;
mod routed;
mod site;
#[allow(dead_code, reason = "shared with the backend's tests")]
#[path = "../../../storage-postgres/tests/support/mod.rs"]
mod support;

/// Makes a `#[test]` of each of the functions, which take a `Driver`, for each driver.
macro_rules! for_each_driver {
    ($($test:ident),* $(,)?) => {
        $crate::for_each_driver!(@one rusqlite Rusqlite [] $($test)*);
        $crate::for_each_driver!(@one sqlx_sqlite SqlxSqlite [] $($test)*);
        $crate::for_each_driver!(@one sea_orm_sqlite SeaOrmSqlite [] $($test)*);
        $crate::for_each_driver!(@one sqlx_postgres SqlxPostgres [#[ignore = "needs a server"]] $($test)*);
        $crate::for_each_driver!(@one sea_orm_postgres SeaOrmPostgres [#[ignore = "needs a server"]] $($test)*);
        $crate::for_each_driver!(@one tokio_postgres TokioPostgres [#[ignore = "needs a server"]] $($test)*);
    };
    (@one $module:ident $driver:ident $attributes:tt $($test:ident)*) => {
        mod $module {
            $($crate::for_each_driver!(@test $driver $attributes $test);)*
        }
    };
    (@test $driver:ident [$($attribute:tt)*] $test:ident) => {
        #[test]
        $($attribute)*
        fn $test() -> anyhow::Result<()> {
            super::$test($crate::driver::Driver::$driver)
        }
    };
}

/// The same, for functions that take an `Engine`.
macro_rules! for_each_engine {
    ($($test:ident),* $(,)?) => {
        mod sqlite {$(
            #[test]
            fn $test() -> anyhow::Result<()> {
                super::$test($crate::site::Engine::Sqlite)
            }
        )*}
        mod postgres {$(
            #[test]
            #[ignore = "needs a server"]
            fn $test() -> anyhow::Result<()> {
                super::$test($crate::site::Engine::Postgres)
            }
        )*}
    };
}

use {for_each_driver, for_each_engine};
