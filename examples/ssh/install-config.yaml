# Three control planes and two workers on your own servers. Put in their addresses.
apiVersion: v1
metadata:
  name: prod
platform:
  ssh: {user: admin}
controlPlane:
  platform:
    ssh:
      hosts: [{address: 192.0.2.11}, {address: 192.0.2.12}, {address: 192.0.2.13}]
compute:
- name: worker
  platform:
    ssh:
      hosts: [{address: 192.0.2.21}, {address: 192.0.2.22}]
