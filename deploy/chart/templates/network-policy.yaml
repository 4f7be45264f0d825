apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "mvdask.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "mvdask.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "mvdask.labels" . | nindent 14 }}
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ .Values.operator.namespace | quote }}
          podSelector:
            matchLabels: {{ toJson .Values.operator.labels }}
      ports:
        - {protocol: TCP, port: {{ .Values.scheduler.httpPort }}}
