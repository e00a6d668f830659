//! Compiles the floor against the SQLite that the store uses.

fn main() -> Result<(), std::env::VarError> {
    println!("cargo::rerun-if-changed=floor");
    let objects = cc::Build::new()
        .files(["floor", "sql", "put", "drain"].map(|name| format!("floor/{name}.c")))
        .include(std::env::var("DEP_SQLITE3_INCLUDE")?)
        .cargo_metadata(false)
        .compile_intermediates();
    for object in objects {
        println!("cargo::rustc-link-arg-bin=floor={}", object.display());
    }
    Ok(())
}
