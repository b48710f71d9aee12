fn main() {
    println!("cargo::rustc-link-search={}/../common", env!("CARGO_MANIFEST_DIR"));
    for library in ["static=vendor", "static=cudart_static", "stdc++"] {
        println!("cargo::rustc-link-lib={library}");
    }
}
