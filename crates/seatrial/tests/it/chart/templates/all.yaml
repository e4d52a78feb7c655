apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  greeting: {{ .Values.greeting | quote }}
  random: {{ randAlphaNum 8 | quote }}
  time: {{ now | date "15:04:05" | quote }}
  {{- with .Values.unlisted }}
  unlisted: {{ . | quote }}
  {{- end }}
  {{- if .Values.metrics.enabled }}
  port: {{ .Values.metrics.port | quote }}
  {{- end }}
  {{- range $name, $route := .Values.routes }}
  {{ $name }}: {{ if $route.redirect }}elsewhere{{ else }}{{ $route.target }}{{ end }}
  {{- end }}
  {{- if lookup "v1" "Secret" .Release.Namespace "earlier" }}
  onUpgrade: {{ .Values.onUpgrade | quote }}
  {{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data:
  password: {{ .Values.password | default "none" | b64enc }}
  sauce: {{ .Values.sauce | default "none" | b64enc }}
{{- if .Values.gadgets }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.test}
spec:
  group: example.test
  scope: Cluster
  names: {kind: Gadget, plural: gadgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
{{- end }}
---
apiVersion: example.test/v1
kind: Widget
metadata:
  name: {{ .Release.Name }}
spec:
  env: {{ toJson .Values.widget.env }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
      - name: web
        image: seatrial.invalid/busybox:bundled
        args: [httpd, -f]
        {{- if .Values.claim }}
        volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: {{ .Release.Name }}}}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
        {{- end }}
{{- with .Values.check }}
---
apiVersion: v1
kind: Pod
metadata:
  name: check
  annotations: {helm.sh/hook: post-upgrade}
spec:
  restartPolicy: Never
  containers: [{name: check, image: "seatrial.invalid/busybox:bundled", args: [sh, -c, {{ quote . }}]}]
{{- end }}
