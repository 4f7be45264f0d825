apiVersion: v2
name: mvdask
description: A Dask cluster for mvdask, with a batch evaluation or JupyterLab. Needs the Dask Kubernetes operator.
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.31.0-0"
