# Sets every field that the local platform honours.
apiVersion: v1
metadata: {name: full}
baseDomain: example.test
platform:
  local: {egress: true}
controlPlane:
  name: cp
  replicas: 1
  labels: {tier: control}
compute:
- name: general
  replicas: 1
  labels: {tier: general}
  kubelet:
    args: {v: 1}
    env: {POOL: general}
    config: {maxPods: 61}
    files: [{path: /etc/pool.txt, content: general}]
- name: batch
  replicas: 1
  taints: [{key: dedicated, value: batch, effect: NoSchedule}]
networking:
  networkType: Routed
  clusterNetwork: [{cidr: 10.64.0.0/16, hostPrefix: 24}]
  serviceNetwork: [172.20.0.0/20]
  machineNetwork: [{cidr: 192.168.77.0/24}]
  clusterNetworkMTU: 1400
  unenforcedPolicies: Refuse
kubernetes:
  version: 1.34.3
  featureGates: {ImageVolume: true}
  apiServer:
    args:
      max-requests-inflight: 801
      audit-policy-file: /etc/kubernetes/audit.yaml
      audit-log-path: "/var/log/a \"b\" 'c' $HOME ${X} %n %% \\n \\ ;\n#é`x`.log"
    env:
      AWKWARD: " a \"b\" 'c' $HOME ${X} %n \\n \\\n\t#é`x` "
      PASSED_IN: {fromEnv: TEST_SECRET}
    files: [{path: /etc/kubernetes/audit.yaml, from: ./audit.yaml}]
  controllerManager:
    args: {terminated-pod-gc-threshold: 502}
  scheduler:
    configFile: ./scheduler.yaml
  kubelet:
    config: {maxPods: 60, containerLogMaxFiles: 3}
  kubeProxy:
    config: {iptables: {syncPeriod: 11s}}
  etcd:
    args: {quota-backend-bytes: 3000000000}
  containerd:
    config: {plugins: {io.containerd.grpc.v1.cri: {max_concurrent_downloads: 7}}}
artifacts: {source: packages}
sshKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAICeegL9To7hp8VjpLInuLOs7DnroBw7ZVxXAAUSQVeTc first
pullSecret: '{"auths": {"registry.example.test": {"auth": "bWFkZTp1cC12YWx1ZQ=="}}}'
proxy: {httpProxy: "http://192.168.77.1:1", httpsProxy: "http://192.168.77.1:2", noProxy: .example.test}
additionalTrustBundle: {fromFile: ./ca.pem}
imageDigestSources: [{source: quay.io, mirrors: [mirror.example.test/quay], sourcePolicy: AllowContactingSource}]
publish: External
