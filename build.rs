//! Makes the program smaller, since its code is a third of a reconciler's memory.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Only there does Rust link with LLD.
    if std::env::var("TARGET").is_ok_and(|it| it == "x86_64-unknown-linux-gnu") {
        println!("cargo::rustc-link-arg-bins=-Wl,--icf=all,-z,keep-text-section-prefix");
    }
}
