//! The codes of problems. Scripts match them, so none is ever renamed.

pub const UNKNOWN_OPERATOR: &str = "unknown-operator";
pub const UNSUPPORTED_OPSET: &str = "unsupported-opset";
pub const UNSUPPORTED_TYPE: &str = "unsupported-type";
pub const UNSUPPORTED_FEATURE: &str = "unsupported-feature";
pub const NEEDS_CONSTANT: &str = "needs-constant";
pub const NEEDS_SHAPE: &str = "needs-shape";
pub const PAST_LIMIT: &str = "past-limit";
pub const INVALID_FILE: &str = "invalid-file";
pub const INVALID_GRAPH: &str = "invalid-graph";
pub const INVALID_INPUT: &str = "invalid-input";
pub const INVALID_WEIGHT: &str = "invalid-weight";
pub const INVALID_NODE: &str = "invalid-node";
