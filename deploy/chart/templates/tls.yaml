{{- if not .Values.tls.secret }}
{{- /* Dask checks no host names, so the authority must sign nothing else. Its key is thrown away. */}}
{{- $cluster := include "mvdask.cluster" . }}
{{- $authority := genCA (printf "%s authority" $cluster) 365 }}
{{- $member := genSignedCert $cluster nil nil 365 $authority }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $cluster }}-tls
  labels: {{- include "mvdask.labels" . | nindent 4 }}
data:
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $member.Cert }}
  tls.key: {{ b64enc $member.Key }}
{{- end }}
