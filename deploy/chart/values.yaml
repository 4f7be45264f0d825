# Required: the image that you built from deploy/Dockerfile, with its tag.
image: ""
imagePullSecrets: []

# Given to the workers and the batch job, never to the scheduler or JupyterLab.
data:
  # A ReadWriteMany PersistentVolumeClaim, mounted at /data.
  claim: ""
  # A Secret whose keys become environment variables: AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the like.
  secret: ""
  # For an S3 server other than Amazon's.
  endpoint: ""
  # For credentials that come from a workload identity.
  serviceAccount: ""

# Every pod runs as this user, who must be able to read /data and write the run folder.
user: {uid: 1000, gid: 1000}

worker:
  # The autoscaler's range.
  minimum: 0
  maximum: 8
  threads: 2
  # The container's limit, to which mvdask plans its tasks.
  memory: 8Gi
  nodeSelector: {}
  tolerations: []

scheduler:
  memory: 4Gi
  # The address to listen on within its pod.
  host: 0.0.0.0
  port: 8786
  # Plain HTTP, for health, metrics and the operator's scaling calls.
  httpPort: 8787
  nodeSelector: {}
  tolerations: []

# Run `mvdask evaluate COHORT --out OUT ARGS...`.
job:
  enabled: false
  # Paths under /data, or URLs.
  cohort: ""
  out: ""
  args: []
  # DaskJob: the operator removes the cluster when the job ends, but does not replace an evicted runner.
  # Job: Kubernetes replaces an evicted runner; the cluster stays, and shrinks to worker.minimum.
  kind: DaskJob
  # How often to connect to the scheduler, for up to a minute each time, before giving up.
  attempts: 20
  memory: 4Gi
  nodeSelector: {}
  tolerations: []

jupyter:
  enabled: false
  # A PersistentVolumeClaim for notebooks. Without one they are lost with the pod.
  claim: ""
  port: 8888
  memory: 4Gi
  nodeSelector: {}
  tolerations: []

tls:
  # A Secret with ca.crt, tls.crt and tls.key, from an authority that signs for this cluster alone.
  # By default, each install and upgrade makes a new one, valid for a year.
  secret: ""

# The operator's pods, which the NetworkPolicy lets through to scheduler.httpPort.
operator:
  namespace: dask-operator
  labels:
    app.kubernetes.io/name: dask-kubernetes-operator
