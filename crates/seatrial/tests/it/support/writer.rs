//! A client that writes through the API all along, moving to the next context of the kubeconfig when one fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use base64::Engine;
use serde_json::{Value, json};

use super::{Project, block_on};

const TIMEOUT: Duration = Duration::from_millis(1500);

pub struct Writer {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<(Vec<String>, Duration)>,
}

impl Writer {
    pub fn start(project: &Project) -> Self {
        let config: Value = serde_saphyr::from_str(&project.read("auth/kubeconfig")).unwrap();
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        Self { stop, thread: std::thread::spawn(move || block_on(write(&config, &stopped))) }
    }

    /// No write that was acknowledged may be lost, and the API may never have been away for over five seconds.
    #[track_caller]
    pub fn finish(self, project: &Project, during: &str) {
        let longest_outage = self.assert_nothing_is_lost(project, during);
        assert!(longest_outage <= Duration::from_secs(5), "an outage of {longest_outage:?} during {during}");
    }

    /// For a test that shares the cores with another. Returns the longest outage.
    #[track_caller]
    pub fn assert_nothing_is_lost(self, project: &Project, during: &str) -> Duration {
        self.stop.store(true, Ordering::Relaxed);
        let (acknowledged, longest_outage) = self.thread.join().unwrap();
        let stored = project.kubectl("get configmaps -o name");
        let lost: Vec<_> = acknowledged.iter().filter(|name| !stored.contains(&format!("/{name}\n"))).collect();
        assert!(!acknowledged.is_empty() && lost.is_empty(), "lost during {during}: {lost:?}");
        println!("during {during}: {} writes, longest outage {longest_outage:.1?}", acknowledged.len());
        longest_outage
    }
}

async fn write(config: &Value, stop: &AtomicBool) -> (Vec<String>, Duration) {
    let decode = |value: &Value| base64::prelude::BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap();
    let (user, clusters) = (&config["users"][0]["user"], config["clusters"].as_array().unwrap());
    let identity = [decode(&user["client-certificate-data"]), decode(&user["client-key-data"])].concat();
    let authority =
        reqwest::Certificate::from_pem(&decode(&clusters[0]["cluster"]["certificate-authority-data"])).unwrap();
    let client = reqwest::Client::builder().no_proxy().timeout(TIMEOUT).tls_certs_only([authority]);
    let client = client.identity(reqwest::Identity::from_pem(&identity).unwrap()).build().unwrap();

    let (mut acknowledged, mut longest, mut last, mut current) = (Vec::new(), Duration::ZERO, Instant::now(), 0);
    while !stop.load(Ordering::Relaxed) {
        let url = format!(
            "{}/api/v1/namespaces/default/configmaps",
            clusters[current]["cluster"]["server"].as_str().unwrap()
        );
        let request = client
            .post(url)
            .header("content-type", "application/json")
            .body(json!({"metadata": {"generateName": "write-"}}).to_string());
        let answer = async { request.send().await?.error_for_status()?.bytes().await }.await;
        longest = longest.max(last.elapsed());
        match answer {
            Ok(body) => {
                acknowledged.push(
                    serde_json::from_slice::<Value>(&body).unwrap()["metadata"]["name"].as_str().unwrap().to_owned(),
                );
                last = Instant::now();
            }
            Err(_) => current = (current + 1) % clusters.len(),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    (acknowledged, longest)
}
