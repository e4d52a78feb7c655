greeting: hello
replicas: 1
widget:
  env: []
metrics:
  enabled: false
  port: 9000
claim: false
extra:
  enabled: false
