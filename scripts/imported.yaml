# Imported from an openshift-ansible inventory. `seatrial check` tries it on today's Kubernetes.
apiVersion: v1
metadata:
  name: imported
platform:
  ssh:
    user: admin
    apiAddress: api.example.test
controlPlane:
  platform:
    ssh:
      hosts:
      - address: master01.example.test
      - address: master02.example.test
      - address: master03.example.test
compute:
- name: worker-1
  labels:
    region: primary
    zone: east
  platform:
    ssh:
      hosts:
      - address: node01.example.test
- name: worker-2
  labels:
    region: primary
    zone: west
  platform:
    ssh:
      hosts:
      - address: node02.example.test
        port: 2222
kubernetes:
  kubelet:
    config:
      maxPods: 120
      imageGCHighThresholdPercent: 90
  apiServer:
    args:
      max-requests-inflight: 800
  scheduler:
    config:
      profiles:
      - schedulerName: default-scheduler
        plugins:
          score:
            disabled:
            - name: "*"
            enabled:
            - name: NodeResourcesFit
              weight: 1
            - name: PodTopologySpread
              weight: 1
        pluginConfig:
        - name: NodeResourcesFit
          args:
            scoringStrategy:
              type: LeastAllocated
        - name: PodTopologySpread
          args:
            defaultingType: System
networking:
  clusterNetwork:
  - cidr: 10.132.0.0/14
    hostPrefix: 23
  serviceNetwork:
  - 172.31.0.0/16
