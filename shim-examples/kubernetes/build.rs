fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = "../../proto";
    println!("cargo::rerun-if-changed={root}");
    let files = protox::compile(
        ["si/v1/si.proto", "allot/v1/admin.proto", "allot/v1/rollouts.proto"],
        [root],
    )?;
    // Ordered maps encode the same way each time, so that encodings can be compared.
    tonic_prost_build::configure().build_server(false).btree_map(".").compile_fds(files)?;
    Ok(())
}
