# Three control planes, three workers and one GPU worker on GCP. Put in your project and your address.
apiVersion: v1
metadata:
  name: gpus
platform:
  gcp:
    projectID: my-project
    region: us-central1
    allowedCIDRs: [203.0.113.0/24]
compute:
- name: worker
  replicas: 3
- name: gpu
  replicas: 1
  platform:
    gcp: {type: g2-standard-8}
