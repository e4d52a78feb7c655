# One control plane and two workers on this computer. `make try` creates it.
apiVersion: v1
metadata:
  name: demo
platform:
  local: {}
compute:
- name: worker
  replicas: 2
