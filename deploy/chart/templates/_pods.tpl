{{/* The operator does not update the pods of a cluster that exists, so each revision gets a new one. */}}
{{- define "mvdask.cluster" -}}
{{ .Release.Name }}-{{ .Release.Revision }}
{{- end }}

{{/* The operator copies these to every pod that it makes. */}}
{{- define "mvdask.labels" -}}
app.kubernetes.io/name: mvdask
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Users' text as an argument. Kubernetes would expand $(NAME) in it, and YAML reads numbers as floats. */}}
{{- define "mvdask.argument" -}}
{{ ternary (toString .) (toJson .) (kindIs "string" .) | replace "$" "$$" | toJson }}
{{- end }}

{{/* A pod's spec up to its one container's command. Takes root, role (its section of the values), name and data. */}}
{{- define "mvdask.pod" -}}
{{- $values := .root.Values }}
{{- $data := ternary $values.data (dict) .data -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with $data.serviceAccount }}
serviceAccountName: {{ . | quote }}
{{- end }}
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
nodeSelector: {{ toJson .role.nodeSelector }}
tolerations: {{ toJson .role.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ int64 $values.user.uid }}
  runAsGroup: {{ int64 $values.user.gid }}
  {{- if .role.claim }}
  fsGroup: {{ int64 $values.user.gid }}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
volumes:
  - {name: tmp, emptyDir: {}}
  - name: tls
    secret:
      secretName: {{ $values.tls.secret | default (printf "%s-tls" (include "mvdask.cluster" .root)) | quote }}
  {{- with $data.claim }}
  - {name: data, persistentVolumeClaim: {claimName: {{ . | quote }}}}
  {{- end }}
  {{- with .role.claim }}
  - {name: notebooks, persistentVolumeClaim: {claimName: {{ . | quote }}}}
  {{- end }}
containers:
  - name: {{ .name }}
    image: {{ $values.image | quote }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    resources:
      requests: {cpu: {{ .role.threads | default "500m" | quote }}, memory: {{ .role.memory }}}
      limits: {memory: {{ .role.memory }}}
    volumeMounts:
      - {name: tmp, mountPath: /tmp}
      - {name: tls, mountPath: /etc/mvdask/tls, readOnly: true}
      {{- if $data.claim }}
      - {name: data, mountPath: /data}
      {{- end }}
      {{- if .role.claim }}
      - {name: notebooks, mountPath: /notebooks}
      {{- end }}
    {{- with $data.secret }}
    envFrom:
      - secretRef: {name: {{ . | quote }}}
    {{- end }}
    env:
      {{- with $data.endpoint }}
      - {name: AWS_ENDPOINT_URL, value: {{ . | quote }}}
      {{- end }}
      - name: DASK_SCHEDULER_ADDRESS
        value: tls://{{ include "mvdask.cluster" .root }}-scheduler.{{ .root.Release.Namespace }}.svc:{{ $values.scheduler.port }}
      {{- /* Let glibc reuse freed arrays, which Dask's nanny would prevent. */}}
      - {name: MALLOC_MMAP_THRESHOLD_, value: "33554432"}
      - {name: MALLOC_TRIM_THRESHOLD_, value: "67108864"}
      - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
      - {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /etc/mvdask/tls/ca.crt}
      {{- range list "SCHEDULER" "WORKER" "CLIENT" }}
      - {name: DASK_DISTRIBUTED__COMM__TLS__{{ . }}__CERT, value: /etc/mvdask/tls/tls.crt}
      - {name: DASK_DISTRIBUTED__COMM__TLS__{{ . }}__KEY, value: /etc/mvdask/tls/tls.key}
      {{- end }}
{{- end }}

{{- define "mvdask.clusterSpec" -}}
{{- $scheduler := .Values.scheduler -}}
scheduler:
  service:
    type: ClusterIP
    selector:
      dask.org/cluster-name: {{ include "mvdask.cluster" . }}
      dask.org/component: scheduler
    # The operator finds the ports by these names.
    ports:
      - {name: tcp-comm, protocol: TCP, port: {{ $scheduler.port }}, targetPort: tcp-comm}
      - {name: http-dashboard, protocol: TCP, port: {{ $scheduler.httpPort }}, targetPort: http-dashboard}
  spec:
    {{- include "mvdask.pod" (dict "root" . "role" $scheduler "name" "scheduler" "data" false) | nindent 4 }}
          # HTTP has no login, so it serves neither the logs nor the proxy to the workers.
          - name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES
            value: '["distributed.http.health", "distributed.http.scheduler.api", "distributed.http.scheduler.prometheus"]'
          # Pre-empted workers count against the tasks that they were running.
          - {name: DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES, value: "10"}
        command: [dask, scheduler]
        args:
          - --protocol=tls
          - --host={{ $scheduler.host }}
          - --port={{ $scheduler.port }}
          - --dashboard-address={{ $scheduler.host }}:{{ $scheduler.httpPort }}
          - --no-dashboard
        ports:
          - {name: tcp-comm, protocol: TCP, containerPort: {{ $scheduler.port }}}
          - {name: http-dashboard, protocol: TCP, containerPort: {{ $scheduler.httpPort }}}
        readinessProbe:
          httpGet: {path: /health, port: http-dashboard}
          timeoutSeconds: 10
          failureThreshold: 12
worker:
  replicas: {{ max .Values.worker.minimum (ternary 1 0 .Values.job.enabled) }}
  spec:
    {{- include "mvdask.pod" (dict "root" . "role" .Values.worker "name" "worker" "data" true) | nindent 4 }}
          - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          - {name: MEMORY_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
        command: [dask, worker]
        args:
          - $(DASK_SCHEDULER_ADDRESS)
          # The operator sets this name, and scales down by it.
          - --name=$(DASK_WORKER_NAME)
          - --protocol=tls
          - --host=$(POD_IP)
          - --nthreads={{ .Values.worker.threads }}
          - --memory-limit=$(MEMORY_LIMIT)
          - --dashboard-address=127.0.0.1:0
          - --no-dashboard
{{- end }}

{{- define "mvdask.runnerSpec" -}}
{{- $job := .Values.job -}}
# The operator removes a cluster only once its runner has ended for good.
restartPolicy: Never
{{ include "mvdask.pod" (dict "root" . "role" $job "name" "runner" "data" true) }}
      - {name: DASK_MVDASK__SCHEDULER_TIMEOUT, value: 1 minute}
      - {name: DASK_MVDASK__MOST_THREADS, value: {{ mul .Values.worker.maximum .Values.worker.threads | quote }}}
    command:
      - sh
      - -c
      # Status 75 means that the scheduler was lost or is not up yet. The next attempt resumes from the checkpoints.
      - |
        for attempt in `seq {{ $job.attempts }}`; do
          "$@"; status=$?
          [ $status = 75 ] || break
        done
        exit $status
      - runner
    args:
      {{- range concat (list "mvdask" "evaluate" $job.cohort "--out" $job.out) $job.args }}
      - {{ include "mvdask.argument" . }}
      {{- end }}
{{- end }}
