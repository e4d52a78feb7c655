sections! {
    #[derive(Default)]
    pub struct ServiceEndpoint {
        /// The service, as the cloud names it.
        ///
        /// Required.
        /// Example: `IAM`
        pub name: String,
        /// Where to reach it.
        ///
        /// Required.
        /// Example: `https://iam.private.example.com`
        pub url: String,
    }
}
