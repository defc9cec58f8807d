{{- $services := dict .Release.Name (dict "name" "gateway" "port" 8080) (printf "%s-admin" .Release.Name) (dict "name" "admin" "port" 9080) }}
{{- if .Values.interceptorService }}
{{- $_ := set $services "keda-add-ons-http-interceptor-proxy" (dict "name" "gateway" "port" 8080) }}
{{- end }}
{{- range $name, $port := $services }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "wakeline.objectLabels" $ | nindent 4 }}
  {{- if eq $name $.Release.Name }}
  annotations: {{ toJson $.Values.service.annotations }}
  {{- end }}
spec:
  {{- if eq $name $.Release.Name }}
  type: {{ $.Values.service.type }}
  {{- end }}
  selector: {{- include "wakeline.labels" $ | nindent 4 }}
  ports:
    - {name: {{ $port.name }}, port: {{ $port.port }}, targetPort: {{ $port.name }}}
    {{- if and $.Values.certificates (eq $port.name "gateway") }}
    - {name: tls, port: 8443, targetPort: tls}
    {{- end }}
{{- end }}
{{- if .Values.workloadNamespaces }}
---
# It has no address of its own, so it leads to every port of the pods. The URLs of `needs` name it.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-needs
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "wakeline.objectLabels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "wakeline.labels" . | nindent 4 }}
{{- end }}
