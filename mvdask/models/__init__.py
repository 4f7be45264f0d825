"""The estimators that users call. They check inputs and hold results; the engine does the work."""

# The short names that commands and comparisons use.
CLASSIFIERS = {"staplr": "StaPLRClassifier", "camcco": "CaMCCoClassifier", "elastic-net": "ElasticNetClassifier"}
