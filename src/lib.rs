//! One lock API.
