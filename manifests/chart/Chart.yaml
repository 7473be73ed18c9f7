apiVersion: v2
name: fnrunner
description: The admission webhook that runs kpt (KRM) functions in warm pods, and a function runner for Porch
type: application
# A release sets both versions when it packages the chart. In a checkout, `make build` writes the images' tag to the file VERSION.
version: 0.0.0-devel
appVersion: v0.0.0-devel
kubeVersion: ">=1.30.0-0"
keywords: [kpt, krm, porch, admission-webhook]
