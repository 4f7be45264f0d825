{{- if .Values.jupyter.enabled }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-jupyter
  labels: {{- include "mvdask.labels" . | nindent 4 }}
data:
  token: {{ randAlphaNum 48 | b64enc }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-jupyter
  labels: {{- include "mvdask.labels" . | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "mvdask.labels" . | nindent 6 }}
      app.kubernetes.io/component: jupyter
  template:
    metadata:
      labels: {{- include "mvdask.labels" . | nindent 8 }}
        app.kubernetes.io/component: jupyter
    spec:
      {{- include "mvdask.pod" (dict "root" . "role" .Values.jupyter "name" "jupyter" "data" false) | nindent 6 }}
            - name: JUPYTER_TOKEN
              valueFrom: {secretKeyRef: {name: {{ .Release.Name }}-jupyter, key: token}}
          command: [jupyter, lab]
          args:
            # On the pod's loopback, which only `kubectl port-forward` reaches.
            - --ip=127.0.0.1
            - --port={{ .Values.jupyter.port }}
            - --no-browser
            - --ServerApp.root_dir={{ ternary "/tmp" "/notebooks" (empty .Values.jupyter.claim) }}
            - --LabApp.extension_manager=readonly
{{- end }}
