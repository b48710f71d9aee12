mod ld_options;
mod link_line;
pub mod response;
pub use link_line::{Entry, Item, LinkLine, Name, Options, State};
pub fn is_cudald(_: &std::path::Path) -> bool {
    false
}
