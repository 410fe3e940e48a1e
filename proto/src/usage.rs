//! The tokens and money that a run has spent.

response_types! {
    #[derive(Copy, Default, PartialEq)]
    pub struct Usage {
        /// All input, cached or not.
        pub input_tokens: u64,
        pub output_tokens: u64,
        pub cache_read_tokens: u64,
        pub cache_write_tokens: u64,
        /// Present if the model has prices.
        pub cost: Option<f64>,
        /// Whether the provider omitted some counts, which Ara then estimated from the text.
        pub estimated: bool,
    }
}
