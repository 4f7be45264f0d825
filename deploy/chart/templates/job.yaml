{{- if and .Values.job.enabled (eq .Values.job.kind "DaskJob") }}
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: {{ include "mvdask.cluster" . }}
  labels: {{- include "mvdask.labels" . | nindent 4 }}
spec:
  cluster:
    spec: {{- include "mvdask.clusterSpec" . | nindent 6 }}
  job:
    metadata:
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec: {{- include "mvdask.runnerSpec" . | nindent 6 }}
{{- else if .Values.job.enabled }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "mvdask.cluster" . }}-runner
  labels: {{- include "mvdask.labels" . | nindent 4 }}
spec:
  # An eviction is not a failure, and a failure would only repeat itself.
  backoffLimit: 0
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    metadata:
      labels: {{- include "mvdask.labels" . | nindent 8 }}
    spec: {{- include "mvdask.runnerSpec" . | nindent 6 }}
{{- end }}
