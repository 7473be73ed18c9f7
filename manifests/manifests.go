// Package manifests holds the cluster side of fnrunner.
//
// The Helm chart in chart/ defines every object, and `kubectl fnrunner install` renders it too.
// `make generate` renders it to the plain files here, which are both a kustomization and a kpt package.
package manifests

import "embed"

// Chart holds the chart's default values and its templates, below chart/.
//
//go:embed chart/values.yaml all:chart/templates
var Chart embed.FS
