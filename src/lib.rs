pub mod cuda;
pub mod frontend;
pub mod inputs;
pub mod resolve;
pub mod text;
