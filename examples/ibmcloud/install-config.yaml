# Workers on a dedicated host that you have, in the resource group that holds it. Destroy keeps both.
apiVersion: v1
metadata:
  name: hosted
platform:
  ibmcloud:
    region: eu-de
    resourceGroupName: shared
compute:
- name: worker
  replicas: 3
  platform:
    ibmcloud:
      zones: [eu-de-1]
      dedicatedHosts: [{name: my-host}]
