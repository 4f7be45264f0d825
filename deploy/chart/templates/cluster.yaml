{{- if not (and .Values.job.enabled (eq .Values.job.kind "DaskJob")) }}
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: {{ include "mvdask.cluster" . }}
  labels: {{- include "mvdask.labels" . | nindent 4 }}
spec: {{- include "mvdask.clusterSpec" . | nindent 2 }}
{{- end }}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskAutoscaler
metadata:
  name: {{ include "mvdask.cluster" . }}
  labels: {{- include "mvdask.labels" . | nindent 4 }}
spec:
  cluster: {{ include "mvdask.cluster" . }}
  minimum: {{ .Values.worker.minimum }}
  maximum: {{ .Values.worker.maximum }}
