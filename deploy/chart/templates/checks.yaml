{{- /* Mistakes that the API server and the operator would accept in silence. */}}
{{- if not .Values.image }}
{{- fail "Set image to the one that you built from deploy/Dockerfile." }}
{{- end }}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,44}$" .Release.Name) }}
{{- fail "The release's name must start with a letter, have no dot, and be at most 45 characters long." }}
{{- end }}
{{- if gt (int .Values.worker.minimum) (int .Values.worker.maximum) }}
{{- fail "worker.minimum is above worker.maximum." }}
{{- end }}
{{- if .Values.job.enabled }}
{{- range $name := list "cohort" "out" }}
{{- $path := get $.Values.job $name }}
{{- if not (or (regexMatch "^(s3|https?)://" $path) (and $.Values.data.claim (hasPrefix "/data/" (clean $path)))) }}
{{- fail (printf "job.%s must be a URL with s3:// or https://, or a path under /data with data.claim set: pods share no other folder, and the image opens no other storage." $name) }}
{{- end }}
{{- end }}
{{- if and .Values.jupyter.enabled (eq .Values.job.kind "DaskJob") }}
{{- fail "A DaskJob's cluster ends with the job. Give JupyterLab its own release, or set job.kind to Job." }}
{{- end }}
{{- end }}
