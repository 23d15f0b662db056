// With a fleet's connections on the heap, glibc's allocator takes a quarter of the server's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    gpuward::cli::main()
}
