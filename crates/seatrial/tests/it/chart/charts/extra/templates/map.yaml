apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-extra
data:
  colour: {{ .Values.colour | default "blue" }}
