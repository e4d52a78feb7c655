sections! {
    #[derive(Default)]
    pub struct Taint {
        /// The taint's key, with the syntax of a label's.
        ///
        /// Required.
        /// Example: `dedicated`
        pub key: String,
        /// The taint's value.
        ///
        /// Example: `batch`
        #[serde(skip_serializing_if = "Option::is_none")]
        pub value: Option<String>,
        /// What happens to pods that do not tolerate it.
        ///
        /// Required.
        /// Example: `NoSchedule`
        pub effect: TaintEffect,
    }
}

choices! {
    pub enum TaintEffect { NoSchedule = "NoSchedule", PreferNoSchedule = "PreferNoSchedule", NoExecute = "NoExecute" }
}
