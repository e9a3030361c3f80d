//! Compiles the C functions over Boost's `message_queue`.

fn main() {
    const SOURCE: &str = "src/peers/boost.cpp";
    println!("cargo::rerun-if-changed={SOURCE}");
    cc::Build::new().cpp(true).std("c++17").define("NDEBUG", None).file(SOURCE).compile("boost_queue");
}
